"""Every awkward kind of model, end to end, with the runtime's optimizations on and off."""

import numpy as np
import onnx
import pytest

from tests.graph.awkward import CASES
from tests.graphs import (
    batches,
    build,
    from_release,
    on_integers,
    operators,
    quantized,
    run,
    saved,
    sqnr,
)

PRODUCTS = [name for name, case in CASES.items() if "Conv" not in operators(case.model)]
# The search cuts graphs apart, samples layers' inputs and rewrites biases.
SEARCHED = [
    "nested ifs that reuse names",
    "loop",
    "sequence values",
    "3-D convolution",
    "a residual sum",
    "a shared weight and bias",
    "an embedding tied by a copy",
    "an empty cache",
    "float16",
    "contrib operators",
]
NETWORK = """(float[n,4,4,4] x) => (float[n,8] y) {
    [first] a = Conv(x, w1, b) r = Relu(a) [second] c = Conv(r, w2, b) s = Relu(c)
    [third] d = Conv(s, w3, b) p = GlobalAveragePool(d) f = Flatten(p)
    [dense] e = Gemm(f, w4, b) t = Relu(e) [head] m = MatMul(t, w5) y = Add(m, b)
}"""
WEIGHTS = {
    "w1": (8, 4, 3, 3), "w2": (8, 8, 1, 1), "w3": (8, 8, 1, 1), "w4": (8, 8), "w5": (8, 8),
    "b": (8,),
}  # fmt: skip


def ports(model):
    given = {tensor.name for tensor in model.graph.initializer}
    return [p for p in model.graph.input if p.name not in given], list(model.graph.output)


def checked(case, least, quantize=on_integers, **settings):
    result = quantize(case.model, case.data, **settings)
    assert result.sqnr() > least
    assert ports(result.model) == ports(case.model)
    assert all(layer["reason"] for layer in result.report["layers"])
    onnx.checker.check_model(result.model, full_check=True)
    return result


def integer_layers(result):
    return [name for name, layer in result.layers.items() if layer.get("integer_kernel")]


@pytest.mark.parametrize("name", CASES)
def test_static(name):
    assert len(integer_layers(checked(CASES[name], 25))) >= CASES[name].integer


@pytest.mark.parametrize("name", PRODUCTS)
def test_dynamic(name):
    assert len(integer_layers(checked(CASES[name], 25, mode="dynamic"))) >= CASES[name].integer


@pytest.mark.parametrize("name", PRODUCTS)
def test_weights(name):
    assert checked(CASES[name], 12, weights="int4").kernels["MatMulNBits"] >= CASES[name].integer


@pytest.mark.parametrize("name", CASES)
def test_the_defaults(name):
    assert checked(CASES[name], 25, quantized).report["steps"]


@pytest.mark.parametrize("name", SEARCHED)
def test_the_search_with_every_layer_on_integers(name):
    assert checked(CASES[name], 25, effort="balanced").report["steps"]


@pytest.mark.parametrize("opset", [*range(9, 23), pytest.param(23, marks=from_release(24))])
def test_opsets(opset):
    result = on_integers(build(NETWORK, opset, **WEIGHTS))
    assert len(integer_layers(result)) == 5
    assert result.sqnr() > 25


@pytest.mark.parametrize("target", ["ort-cpu", "qnn"])
@pytest.mark.parametrize(("layer", "weight"), [("second", "w2"), ("third", "w3"), ("dense", "w4")])
def test_an_excluded_layer_keeps_its_weights_in_the_runtime(layer, weight, target):
    model = build(NETWORK, **WEIGHTS)
    result = on_integers(model, exclude=[layer], target=target)
    assert result.precisions[layer] == "float32"
    assert result.layers[layer]["reason"] == f"excluded by {layer!r}"
    assert len(integer_layers(result)) == 4 or target == "qnn"
    original = next(
        onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == weight
    )
    kept = map(onnx.numpy_helper.to_array, result.optimized.graph.initializer)
    assert any(np.isin(original, tensor).all() for tensor in kept)  # in whatever layout


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_an_excluded_float16_layer_stays_float16(effort):
    case = CASES["float16"]
    result = checked(case, 25, exclude=["head"], effort=effort)
    assert result.precisions["head"] == "float16"
    assert result.stored["u_fp16"].dtype == np.float16
    assert "u" not in result.stored


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("float16 in a branch and a sequence", "float16"),
        ("a weight with infinities", "NaN or infinity"),
        ("a product that decides a shape", "decides a shape"),
        ("a branch that never runs", "never saw"),
        ("a computed bias", "this form of Conv"),
        ("a 3-D weight", "this form of MatMul"),
        ("recurrent layers", "this form of LSTM"),
    ],
)
def test_a_layer_without_an_integer_kernel_is_listed_with_its_reason(name, reason):
    layers = on_integers(CASES[name].model, CASES[name].data).report["layers"]
    assert any(reason in layer["reason"] for layer in layers if layer["precision"] != "int8")


@pytest.mark.parametrize("target", ["ort-cpu", "openvino"])
def test_a_branch_that_never_ran_needs_no_range_and_is_warned_of(target):
    case = CASES["a branch that never runs"]
    result = on_integers(case.model, case.data, target=target)
    assert result.sqnr([batch | {"flag": np.array(False)} for batch in case.data]) > 30
    assert not [
        t
        for t in result.stored.values()
        if t.ndim > 1 and t.dtype == np.float32 and min(t.shape) > 1
    ]
    assert any("never ran" in warning for warning in result.report["warnings"])


def test_branches_store_a_shared_weight_once():
    case = CASES["if with outer values and weights"]
    model = case.model
    model.graph.node[2].attribute[1].g.node[0].input[1] = "u"
    assert [name for name in on_integers(model).stored if name.startswith("u_int8")] == ["u_int8"]


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("a clamp that a range enforces", -0.3, 0.5), ("a clamp above zero", 0.5, 1.5)],
)
def test_a_clamp_holds_on_inputs_beyond_the_calibration(name, low, high):
    model = CASES[name].model
    model.graph.node.pop()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("c", 1, ["n", 8, 6, 6]))
    result = on_integers(model)
    (found,) = run(result.path, [{"x": batch["x"] * 50} for batch in result.data])
    assert low - 1e-6 <= found.min() < low + 0.01
    assert high - 0.01 < found.max() <= high + 1e-6


@pytest.mark.parametrize("opset", [11, 17])
def test_metadata_is_kept(opset):
    model = build(NETWORK, opset, **WEIGHTS)
    model.doc_string, model.domain, model.model_version = "A classifier.", "org.example", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "The graph.", "An image."
    model.graph.input[0].type.denotation = "IMAGE"
    onnx.helper.set_model_props(model, {"classes": "cat,dog"})
    found = quantized(model).model
    assert (found.doc_string, found.domain, found.model_version) == (
        "A classifier.",
        "org.example",
        7,
    )
    assert (found.graph.name, found.graph.doc_string) == ("test", "The graph.")
    assert found.metadata_props == model.metadata_props
    assert ports(found) == ports(model)


def test_external_data_goes_in_and_out(monkeypatch):
    monkeypatch.setattr("quantcli.graph.save.MAX_INLINE_BYTES", 1000)
    model = build("(float[n,128] x) => (float[n,96] y) { y = MatMul(x, w) }", w=(128, 96))
    data = batches(model)
    wanted = run(model, data)
    result = quantized(saved(model, save_as_external_data=True, location="weights.bin"))
    (side,) = result.path.parent.glob("*.data")
    assert side.stat().st_size == 128 * 96
    assert sqnr(wanted, run(result.path, data)) > 30


def test_the_same_inputs_give_the_same_bytes():
    first, second = (quantized(build(NETWORK, **WEIGHTS)) for _ in range(2))
    assert first.path.read_bytes() == second.path.read_bytes()
