from types import SimpleNamespace

import numpy as np
import pytest

from quantcli.config import Config
from quantcli.report import advice, frontier
from quantcli.report.plot import ticks
from quantcli.report.tables import search
from tests.report.records import point, quantization


def three_points(speedups=(1.5, 1.25, 1.1), **fields):
    return [
        point(96, speedups[0], 0, **fields),
        point(97.5, speedups[1], 2, chosen=True, **fields),
        point(99, speedups[2], 5, **fields),
    ]


def advised(report):
    outcome = SimpleNamespace(out_of_reach=False, lacked_samples=False)
    return list(advice.advice(report, outcome, Config()))


def test_predictions_are_scaled_to_the_measured_point_and_so_is_the_advice():
    report = quantization(frontier=three_points())  # measured 2.5x and 2 MB
    frontier.scale_to_measured(report, sizes_too=True)
    assert [x["speedup"] for x in report["frontier"]] == pytest.approx([3, 2.5, 2.2])
    assert [x["bytes"] for x in report["frontier"]] == [1_800_000, 2_000_000, 2_300_000]
    assert advised(report) == [
        "For more speed, --without guard would take it from 2.50x to about 3.00x faster, and "
        "lose about 1.5 points of score."
    ]


def test_a_target_with_no_cost_table_shows_sizes_and_no_speed():
    report = quantization(frontier=three_points([None] * 3), verdict="degraded", gates=[])
    frontier.scale_to_measured(report, sizes_too=True)
    (table,) = search.frontiers(report)
    assert table.title == "Accuracy against size"
    assert "Speedup" not in [column.title for column in table.columns]
    assert any("--strict would take it from 2.00 MB to about 2.30 MB" in x for x in advised(report))


def test_each_graph_of_an_export_has_its_own_frontier():
    points = [*three_points(graph="encoder.onnx"), *three_points([None] * 3, graph="decoder.onnx")]
    report = quantization(frontier=points)
    frontier.scale_to_measured(report, sizes_too=True)
    encoder, decoder = search.frontiers(report)
    assert (encoder.about, decoder.about) == ("encoder.onnx", "decoder.onnx")
    assert [row[2] for row in encoder.rows] == ["1.50x", "1.25x", "1.10x"]
    assert [row[-1] for row in encoder.rows] == ["--without guard", "", ""]
    (for_speed,) = advised(report)
    assert "take encoder.onnx from 1.25x to about 1.50x" in for_speed


def test_ticks_are_round_and_enclose_any_values():
    assert ticks([1.31, 1.57]) == [1.3, 1.4, 1.5, 1.6]
    assert ticks([100, 100])[-1] == 100
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = 10 ** rng.uniform(-2, 4) * (1 + rng.random(3) * 10 ** rng.uniform(-6, 1))
        found = ticks(values.tolist())
        assert found[0] <= values.min() and values.max() <= found[-1]
        assert 2 <= len({f"{tick:g}" for tick in found}) == len(found) <= 7
