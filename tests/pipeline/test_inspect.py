import pytest

from quantcli.pipeline.inspect import inspect
from tests.evaluation.networks import GRAPH, classifier, quantized

WEIGHTS = {"stem": 8 * 3 * 9, "middle": 8 * 8 * 9, "head": 128 * 10}


def test_a_float_model(tmp_path):
    report = inspect(classifier(tmp_path / "my model.onnx"))
    structure = report["structure"]
    assert structure["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 3, 8, 8]}]
    assert structure["operators"] == {"Conv": 2, "Relu": 2, "Flatten": 1, "MatMul": 1}
    assert structure["parameters"] == sum(WEIGHTS.values())
    assert structure["bytes_by_operator"] == {"MatMul": 4 * 1280, "Conv": 4 * (216 + 576)}
    assert structure["largest"][0]["name"] == "w3"
    assert "x: float32 [n, 3, 8, 8]" in structure["data_needed"][0]
    assert {layer["name"]: layer["parameters"] for layer in report["layers"]} == WEIGHTS
    assert not any(layer["integer_kernel"] for layer in report["layers"])
    assert report["advice"][0].startswith(f"quantcli quantize '{tmp_path}/my model.onnx' --data")


@pytest.mark.parametrize(
    ("form", "precisions"),
    [
        ("QDQ", ["int8"] * 3),
        ("QOperator", ["int8"] * 3),
        ("dynamic", ["float32", "float32", "int8-dynamic"]),
    ],
)
def test_another_tools_model(tmp_path, form, precisions):
    report = inspect(quantized(classifier(tmp_path / "float.onnx"), tmp_path / "int8.onnx", form))
    layers = report["layers"]
    assert [layer["precision"] for layer in layers] == precisions
    assert [layer["integer_kernel"] for layer in layers] == [p != "float32" for p in precisions]
    assert [layer["parameters"] for layer in layers] == list(WEIGHTS.values())
    assert 1280 <= report["structure"]["bytes_by_operator"][layers[-1]["op"]] < 1320
    assert report["advice"][0].startswith("quantcli compare")


def test_a_model_that_does_not_load_is_still_described(tmp_path):
    report = inspect(classifier(tmp_path / "odd.onnx", text=GRAPH.replace("Flatten", "Unheard")))
    assert report["structure"]["operators"]["Unheard"] == 1
    assert "cannot load" in report["warnings"][0]
    assert "kernels" not in report
