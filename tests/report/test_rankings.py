import re
import shlex

import pytest

from quantcli.report.tables import errors
from tests.report.records import HOSTILE_NAMES, quantization


def test_layers_that_can_be_excluded_lead_and_share_the_error():
    report = quantization(["float", "mild", "bad"])
    for layer, share in zip(report["layers"], [0, 0.091, 0.909], strict=True):
        layer["error_share"] = share
    rows = errors.sensitive_layers(report).rows
    assert [(row[0], *row[-2:]) for row in rows] == [
        ("bad", "90.9%", "--exclude '^bad$'"),
        ("mild", "9.1%", "--exclude '^mild$'"),
    ]


@pytest.mark.parametrize("name", ["a.b[0]", *HOSTILE_NAMES], ids=ascii)
def test_the_offered_flag_survives_a_shell_and_matches_only_its_layer(name):
    offered = errors.sensitive_layers(quantization(["first", name])).rows[0][-1]
    flag, pattern = shlex.split(offered)
    assert flag == "--exclude" and offered.isprintable()
    assert [x for x in (name, f"{name}_1", f"x{name}") if re.search(pattern, x)] == [name]


def test_traced_error_offers_a_flag_for_quantized_layers_only():
    error = {"op": "Conv", "tensor": "t", "sqnr": 20, "input_sqnr": None, "added_noise": 0.01}
    traced = [error | {"name": name} for name in ("relu", "float", "conv")]
    table = errors.layer_errors(quantization(["float", "conv"], layer_errors=traced))
    assert [row[-1] for row in table.rows] == ["", "", "--exclude '^conv$'"]


def test_traced_error_tells_apart_the_layers_of_one_name_in_two_graphs():
    error = {"name": "fc", "op": "MatMul", "tensor": "t", "sqnr": 20, "input_sqnr": None}
    report = quantization(["fc", "fc"])
    report["layers"][0]["graph"] = "encoder.onnx"  # in float
    report["layers"][1]["graph"] = "decoder.onnx"
    report["layer_errors"] = [
        error | {"graph": "encoder.onnx", "added_noise": 0.01},
        error | {"graph": "decoder.onnx", "added_noise": 0.02},
    ]
    assert [(row[1], row[-1]) for row in errors.layer_errors(report).rows] == [
        ("decoder.onnx", "--exclude '^fc$'"),
        ("encoder.onnx", ""),
    ]
