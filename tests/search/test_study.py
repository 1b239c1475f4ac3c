"""Which batches a study runs, and how many rows it keeps."""

import pytest

from quantcli import Rule
from tests.graphs import batches, build
from tests.search.test_ranking import LINEAR, studied

MIXED = build(
    "(float[n,32,1,1] x) => (float[n,8] y) { a = Conv(x, w) f = Flatten(a) y = MatMul(f, v) }",
    w=(32, 32, 1, 1),
    v=(32, 8),
)


@pytest.mark.parametrize(
    ("model", "settings", "count", "observed"),
    [
        (LINEAR, {}, 30, 8),
        (LINEAR, {}, 60, 13),
        (LINEAR, {"rules": [Rule(pattern="none", precision="float32")]}, 30, 8),
        (LINEAR, {"rules": [Rule(pattern="none", precision="int8-dynamic")]}, 30, 30),
        (LINEAR, {"effort": "thorough"}, 30, 30),
        (LINEAR, {"float_type": "fp16"}, 30, 30),
        (MIXED, {}, 30, 30),
    ],
)
def test_linear_layers_in_blocks_need_only_a_few_batches_observed(model, settings, count, observed):
    found, _ = studied(model, batches(model, count), weights="int4", **settings)
    assert found.tensors["x"].batches == observed


def test_saved_statistics_stand_in_for_a_run_on_every_batch(monkeypatch):
    data = batches(LINEAR, 30)
    saved = studied(LINEAR, data[:5])[0].tensors
    runs = []
    monkeypatch.setattr("quantcli.calibration.samples.Samples.begin", lambda *_: runs.append(1))
    found, _ = studied(LINEAR, data, saved=saved)
    assert found.tensors is saved
    assert len(runs) == len(found.sampled) == 22


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({}, 4096),
        ({"sample_limit": 0.064}, 1000),  # of 32 values, at two bytes each
        ({"weights": "int4"}, 2048),
        ({"weights": "int4", "effort": "thorough"}, 4096),
    ],
)
def test_rows_are_kept_for_those_that_read_them_within_the_limit(settings, rows):
    model = build("(float[n,32] x) => (float[n,8] y) { y = Gemm(x, w, b) }", w=(32, 8), b=(8,))
    found, recipe = studied(model, batches(model, 12, n=1024), **settings)
    assert found.samples.rows(recipe.planner.layers[0]).shape == (1, rows, 32)
