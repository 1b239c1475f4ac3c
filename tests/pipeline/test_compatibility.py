"""What a model needs of ONNX Runtime. `make test-runtimes` holds this against real releases."""

import numpy as np
import pytest

import quantcli
from tests.graphs import batches, build, operators, quantized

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


ATTENTION = """(float[1,4,96] x) => (float[1,4,32] y) {{
    qkv = MatMul(x, w)
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2{more}>(
        qkv, "", "", "", "", last, total)
}}"""


def attention(more="", **settings):
    lengths = {"last": np.int32([3]), "total": np.int32(4)}
    model = build(ATTENTION.format(more=more), ir_version=8, w=(96, 96), **lengths)
    return quantized(model, effort="fast", mode="dynamic", **settings)


def test_a_newer_attribute_counts_unless_it_is_off_and_can_go():
    assert attention().report["runtime"]["needs"] == "1.18"
    assert attention(", softcap=0.0").report["runtime"]["needs"] == "1.20"
    assert attention(", softcap=0.0", oldest_runtime="1.18").report["runtime"]["needs"] == "1.18"
    with pytest.raises(quantcli.InputError, match=r"softcap, which needs ONNX Runtime 1\.20"):
        attention(", softcap=30.0", oldest_runtime="1.18")


@pytest.mark.parametrize("last", ["Identity(h)", 'ai.onnx.ml.Normalizer<norm="L2">(h)'])
def test_other_domains_versions_count_and_are_lowered(last):
    model = build(
        f"(float[n,16] x) => (float[n,16] y) {{ h = MatMul(x, w) y = {last} }}", w=(16, 16)
    )
    model.ir_version = 8
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    assert quantized(model, effort="fast").report["runtime"]["needs"] == "1.18"
    old = quantized(model, effort="fast", oldest_runtime="1.16")
    assert old.report["runtime"]["needs"] == "1.16" and old.sqnr() > 25
    assert all(x.version == 1 for x in old.model.opset_import if x.domain)


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("1.19.2", "has opset 21, which needs ONNX Runtime 1.20, and this is 1.19.2. Run `pip"),
        ("1.20.0", "ONNX Runtime 1.20.0 cannot load it. .* It says: refused"),
    ],
)
def test_a_model_that_is_too_new_for_the_installed_release_says_so(monkeypatch, version, message):
    def refuse(*_, **__):
        raise RuntimeError("refused")

    model = build("(float[n,8] x) => (float[n,8] y) { y = MatMul(x, w) }", 21, w=(8, 8))
    monkeypatch.setattr("onnxruntime.__version__", version)
    monkeypatch.setattr("onnxruntime.InferenceSession", refuse)
    with pytest.raises(quantcli.InputError, match=message):
        quantized(model, batches(model))
