"""What a model needs of ONNX Runtime. `make test-runtimes` holds this against real releases."""

import pytest

import quantcli
from tests.graphs import build, operators, quantized

TIED = """(int64[n] ids) => (float[n,16] y) {
    e = Gather(table, ids) h = MatMul(e, w) head = Transpose(table) y = MatMul(h, head)
}"""


def written(opset=17, ir_version=8, **settings):
    model = build(TIED, opset, ir_version, table=(16, 64), w=(64, 64))
    return quantized(model, effort="fast", **settings)


@pytest.mark.parametrize(
    ("settings", "release"),
    [
        ({}, "1.16"),
        ({"ir_version": 10}, "1.18"),
        ({"opset": 22, "ir_version": 10}, "1.21"),
        ({"weights": "q4_0"}, "1.18"),
        ({"weights": "int4"}, "1.22"),
        ({"weights": "q8_0"}, "1.23"),
    ],
    ids=str,
)
def test_the_report_names_the_oldest_release(settings, release):
    assert written(**settings).report["runtime"]["needs"] == release


def test_a_tied_head_does_without_8_bit_blocks_for_an_older_release():
    result = written(weights="int4", oldest_runtime="1.20")
    assert result.report["runtime"]["needs"] == "1.18"
    written_as = operators(result.model)
    assert written_as["MatMulNBits"] == written_as["MatMulIntegerToFloat"] == 1
    assert result.sqnr() > 18


def test_the_opset_and_the_ir_version_are_lowered():
    result = written(opset=22, ir_version=11, oldest_runtime="1.16")
    assert (result.model.opset_import[0].version, result.model.ir_version) == (19, 8)
    assert result.sqnr() > 25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": "q8_0", "oldest_runtime": "1.20"}, "q8_0 needs ONNX Runtime 1.22"),
        ({"oldest_runtime": "1.12"}, "Give 1.16 or later"),
        ({"oldest_runtime": "1.20", "target": "tensorrt"}, "Drop one or the other"),
        ({"oldest_runtime": "old"}, "such as 1.20"),
    ],
)
def test_what_a_release_cannot_run_is_refused(settings, message):
    with pytest.raises(quantcli.InputError, match=message):
        written(**settings)
