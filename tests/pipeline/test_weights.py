"""Weight-only and dynamic quantization, against NumPy and the `gguf` package."""

import gguf
import numpy as np
import pytest

from quantcli import Rule
from tests.graph.awkward import CASES
from tests.graphs import batches, build, on_integers, run, session, sqnr, weight

FORMATS = {"int8": 38, "int4": 18, "q4_0": 17, "q4_1": 17, "q8_0": 38, "fp16": 65}  # least dB
DECODER = """(int64[1,t] input_ids, float[1,past,32] past_key, float[1,past,32] past_value) =>
    (float[1,t,48] logits, float[1,all,32] key, float[1,all,32] value) {
    [embed] e = Gather(table, input_ids)
    q = MatMul(e, wq) k = MatMul(e, wk) v = MatMul(e, wv)
    key = Concat <axis = 1> (past_key, k) value = Concat <axis = 1> (past_value, v)
    keys = Transpose <perm = [0,2,1]> (key) s = MatMul(q, keys) p = Softmax(s)
    a = MatMul(p, value) h = Add(a, e) head = Transpose(table) [lm_head] logits = MatMul(h, head)
}"""


def product(matrix, op="MatMul"):
    inputs, outputs = matrix.shape
    text = f"(float[n,{inputs}] x) => (float[n,{outputs}] y) {{ [layer] y = {op} (x, w) }}"
    return build(text, w=matrix.T if "transB" in op else matrix)


def lookup(table):
    return build(
        f"(int64[n] ids) => (float[n,{table.shape[1]}] y) {{ y = Gather(w, ids) }}", w=table
    )


def as_ggml(rows, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 32)))
    return gguf.dequantize(gguf.quantize(padded, kind), kind)[:, : rows.shape[1]]


@pytest.mark.parametrize("inputs", [64, 75])
@pytest.mark.parametrize("op", ["MatMul", "Gemm <transB = 1>"])
@pytest.mark.parametrize("name", FORMATS)
def test_formats_need_no_data(name, op, inputs):
    result = on_integers(product(weight(inputs, 24), op), [], weights=name)
    assert result.kernels["MatMulNBits"] == (name != "fp16")
    assert result.sqnr() > FORMATS[name]


@pytest.mark.parametrize("inputs", [96, 40])
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q8_0"])
def test_the_runtime_holds_the_values_of_ggml(name, inputs):
    rows = weight(9, inputs)
    rows[0], rows[1], rows[2] = 0, -0.7, np.abs(rows[2]) + 1
    wanted = as_ggml(rows, name)
    table = on_integers(lookup(rows), [], weights=name).path
    (looked_up,) = run(table, [{"ids": np.arange(9)}])
    layer = on_integers(product(rows.T), [], weights=name).path
    (multiplied,) = run(layer, [{"x": np.eye(inputs, dtype=np.float32)}])
    # Q4_1 is held as d (q + min / d), which can differ from d q + min in the last bits.
    np.testing.assert_allclose(looked_up, wanted.ravel(), rtol=0, atol=3e-7 * (name == "q4_1"))
    np.testing.assert_allclose(multiplied, wanted.T.ravel(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("block", [16, 32, 64, 128, 256])
@pytest.mark.parametrize(("name", "bits"), [("int4", 4), ("int8", 8)])
def test_block_sizes(name, bits, block):
    rows = weight(12, 300)
    layer, table = (
        on_integers(model, [], weights=name, block_size=block)
        for model in (product(rows.T), lookup(rows))
    )
    packed = max(layer.stored.values(), key=np.size)
    assert packed.shape == (12, -(-300 // block), block * bits // 8)
    (looked_up,) = run(table.path, [{"ids": np.arange(12)}])
    (multiplied,) = run(layer.path, [{"x": np.eye(300, dtype=np.float32)}])
    np.testing.assert_allclose(multiplied.reshape(300, 12).T.ravel(), looked_up, atol=1e-5)
    assert sqnr([rows.ravel()], [looked_up]) > FORMATS[name]


@pytest.mark.parametrize("size", [1e-7, 1e7])
@pytest.mark.parametrize("name", ["int8", "int4"])
def test_scales_that_float16_cannot_hold(name, size):
    matrix = weight(64, 8) * np.float32(size)
    assert on_integers(product(matrix), [], weights=name).sqnr() > FORMATS[name]


def test_a_weight_too_large_for_float16_is_left_alone():
    result = on_integers(product(weight(8, 8) * 1e6), [], weights="fp16")
    assert result.precisions == {"layer": "float32"}


@pytest.mark.parametrize(
    "settings", [*({"weights": n} for n in FORMATS), {"mode": "dynamic"}], ids=str
)
def test_a_decoder_stores_its_tied_table_once_and_runs_with_a_cache(settings):
    model = build(DECODER, table=weight(48, 32), wq=(32, 32), wk=(32, 32), wv=(32, 32))
    result = on_integers(model, [], **settings)
    assert sum(array.size >= 48 * 16 for n, array in result.stored.items() if "table" in n) == 1
    assert "float32" not in result.precisions.values()
    constants = {tensor.name for tensor in result.optimized.graph.initializer}
    kernels = [node for node in result.optimized.graph.node if node.op_type == "MatMulNBits"]
    assert all(set(node.input[1:]) <= {"", *constants} for node in kernels)  # or they run slowly
    prompt = batches(model, 1, past=0)
    _, key, value = session(model).run(None, prompt[0])
    step = {"input_ids": np.array([[3]]), "past_key": key, "past_value": value}
    assert result.sqnr([*prompt, step]) > 16


def test_int4_keeps_a_tied_table_in_8_bits():
    result = on_integers(CASES["an embedding tied by a copy"].model, [], weights="int4")
    assert set(result.precisions.values()) == {"int8-block"}


@pytest.mark.parametrize(
    "settings", [{"weights": "fp16"}, {"weights": "int4"}, {"mode": "dynamic"}], ids=str
)
def test_an_excluded_layer_keeps_a_weight_that_it_shares(settings):
    text = """(float[n,16] x) => (float[n,8] y, float[n,8] z) {
        y = MatMul(x, w) m = Neg(x) [exact] z = MatMul(m, w)
    }"""
    result = on_integers(build(text, w=(16, 8)), [], exclude=["exact"], **settings)
    wanted, found = run(result.source, result.data), run(result.path, result.data)
    assert (wanted[0] != found[0]).any()
    np.testing.assert_array_equal(wanted[1], found[1])


def test_convolutions_are_stored_in_8_bits_and_run_in_float():
    result = on_integers(CASES["grouped convolution"].model, [], weights="int4")
    assert list(result.precisions.values()) == ["int8-weights"]
    assert result.stored["w_int8"].dtype == np.int8
    assert not result.kernels["Cast"]
    assert result.sqnr() > 38


def test_dynamic_ranges_follow_the_input():
    result = on_integers(product(weight(64, 24)), [], mode="dynamic")
    assert result.kernels["DynamicQuantizeMatMul"] == 1
    for size in (1e-4, 1e4):
        assert result.sqnr([{"x": batch["x"] * size} for batch in result.data]) > 33


def test_int4_learns_from_data():
    model, mix = product(weight(64, 24)), weight(8, 64)
    data = [{"x": batch["x"][:, :8] @ mix} for batch in batches(model, 8, n=32)]
    tuned = on_integers(model, data, weights="int4", effort="balanced", without=["guard"])
    assert tuned.sqnr() > on_integers(model, [], weights="int4").sqnr(data)


def test_formats_mix_by_rule():
    model = build(DECODER, table=weight(48, 32), wq=(32, 32), wk=(32, 32), wv=(32, 32))
    precisions = {"wq": "q8_0", "wk": "int8-dynamic", "wv": "fp16", "embed": "int8-weights"}
    rules = [Rule(pattern=name, precision=precision) for name, precision in precisions.items()]
    result = on_integers(model, [], weights="int4", rules=rules)
    assert list(result.precisions.values()) == [
        "int8-weights", "q8_0", "int8-dynamic", "fp16", "int8-block",
    ]  # fmt: skip
    assert result.sqnr() > 30
