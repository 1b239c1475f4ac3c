import json

import pytest

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.pipeline.bench import bench
from quantcli.report import terminal_view
from tests.evaluation.networks import BATCHES, GRAPH, classifier, quantized


def test_each_model_gets_latency_and_operators(tmp_path):
    model = classifier(tmp_path / "float.onnx")
    other, path = quantized(model, tmp_path / "int8.onnx"), tmp_path / "bench.json"
    report = bench([model, other], BATCHES, Config(threads=1, report=[str(path)]), runs=5)
    first, second = report["benchmarks"]
    assert (first["speedup"], second["model"]["path"], second["runs"]) == (1, str(other), 5)
    assert second["throughput"] == pytest.approx(8 * 1000 / second["mean_ms"])
    assert {row["op"]: row["nodes"] for row in second["operators"]}["QLinearConv"] == 2
    assert sum(row["share"] for row in second["operators"]) == pytest.approx(1)
    assert not report["data"]["random"]
    assert json.loads(path.read_text()) == report


def test_without_data_the_input_is_random(tmp_path):
    config = Config(shape={"x": "3x3x8x8"})
    report = bench(classifier(tmp_path / "float.onnx"), config=config, runs=2, warmup=0)
    assert report["data"]["random"]
    assert report["data"]["shapes"] == {"x": {"3x3x8x8": 2}}
    assert "x is 3x3x8x8" in terminal_view.render(report)


def test_odd_node_names_do_not_break_the_profile(tmp_path):
    model = classifier(tmp_path / "odd.onnx", text=GRAPH.replace("[head]", r'["a\"b\\c"]'))
    assert bench([model], BATCHES, runs=1)["benchmarks"][0]["operators"]


@pytest.mark.parametrize("options", [{"runs": 0}, {"warmup": -1}])
def test_bad_counts(tmp_path, options):
    with pytest.raises(InputError, match="--runs"):
        bench([classifier(tmp_path / "float.onnx")], **options)
