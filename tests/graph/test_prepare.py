"""Each pass makes the graph plainer and keeps its outputs."""

import numpy as np
import pytest

from quantcli.graph.edit import all_values
from quantcli.graph.layers import find_layers
from tests.graph.awkward import CASES
from tests.graphs import as_proto, batches, build, operators, prepared, run, sqnr, weight

EVEN = np.linspace(1, 2, 4, dtype=np.float32)
CONSTANTS = {
    "w": (4, 4, 3, 3), "g": (4, 2, 1, 1), "m": (4, 4), "b": (4,), "v": EVEN,
    "by_channel": EVEN.reshape(4, 1, 1), "uneven": EVEN.reshape(4, 1, 1) ** 6,
    "deep": np.full((1, 1, 1, 1, 1), 2, np.float32),
    "zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "five": 5.0, "six": 6.0,
    "sixth": 1 / 6, "root": 2**0.5, "tiny": 1e-3, "last": [-1], "shape": [4, 4],
}  # fmt: skip
PADDED = "Conv <pads = [1,1,1,1]>"
LAYER_NORM = (
    "u = ReduceMean {0} (x {1}) d = Sub(x, u) p = Pow(d, two) s = ReduceMean {0} (p {1})"
    " e = Add(s, tiny) r = Sqrt(e) n = Div(d, r) k = Mul(n, v) y = Add(k, b)"
)


def plain(body, opset=17, shape="n,4,4,4"):
    """The operators that are left, once the outputs are seen to be the same."""
    model = build(f"(float[{shape}] x) => (float[] y) {{ {body} }}", opset, **CONSTANTS)
    data = [{"x": batch["x"] * 3} for batch in batches(model, 1)]
    result = as_proto(prepared(model))
    assert sqnr(run(model, data, False), run(result, data, False)) > 100
    return " ".join(node.op_type for node in result.graph.node)


@pytest.mark.parametrize("name", CASES)
def test_awkward_models_keep_their_outputs(name):
    model, data = CASES[name].model, CASES[name].data
    found = run(as_proto(prepared(model)), data, False)
    assert sqnr(run(model, data, False), found) > (55 if "float16" in name else 100)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Conv(x, w) y = BatchNormalization(a, v, b, b, v)", "Conv"),
        ("a = Conv <group = 2> (x, g, b) c = Mul(by_channel, a) y = Sub(c, by_channel)", "Conv"),
        ("a = Conv(x, w, b) y = Div(a, three)", "Conv"),
        ("a = MatMul(x, m) c = Add(a, b) d = Mul(c, v) y = Add(d, one)", "MatMul Add"),
        ("a = MatMul(x, m) c = Mul(a, v) y = Add(c, b)", "MatMul Add"),
        ("f = Reshape(m, shape) t = Mul(f, two) y = MatMul(x, t)", "MatMul"),
        ("r = Relu(x) s = Mul(r, by_channel) t = Add(s, one) y = Conv(t, w)", "Relu Conv"),
        (
            "r = Relu(x) s = BatchNormalization(r, v, b, b, v) y = Conv <group = 2> (s, g)",
            "Relu Conv",
        ),
        (
            f"r = Relu(x) s = Mul(r, by_channel) t = Add(s, one) y = {PADDED} (t, w)",
            "Relu Add Conv",
        ),
        (
            "r = Relu(x) s = Mul(r, v) t = Add(s, b) p = MatMul(t, m) y = Add(p, b)",
            "Relu MatMul Add",
        ),
        (
            "i = Identity(x) d = Dropout(i) c = Cast <to = 1> (d) r = Relu(c) y = Mul(r, one)",
            "Relu",
        ),
    ],
)
def test_what_folds(body, left):
    assert plain(body) == left


@pytest.mark.parametrize(
    "body",
    [
        "a = Conv(x, w) y = Div(three, a)",
        "a = Conv(x, w) y = Sub(three, a)",
        "a = Conv(x, w) y = Mul(a, deep)",
        f"a = {PADDED} (x, w) y = Mul(a, v)",  # along the width
        "a = Conv(x, w) c = Mul(a, two) y = Add(a, c)",
        "a = MatMul(x, m) c = Add(a, b) y = BatchNormalization(c, v, b, b, v)",
        "a = MatMul(x, m) c = Mul(a, two) y = MatMul(c, m)",
        f"r = Relu(x) t = Add(r, one) y = {PADDED} (t, w)",
        "r = Relu(x) s = Mul(r, uneven) y = Conv(s, w)",
        "r = ReduceMean <axes = [1]> (x) s = Mul(r, by_channel) y = Conv(s, w)",
        "s = Mul(x, two) y = Conv(s, w)",
        "r = Exp(x) y = Div(one, r)",
        "a = Add(x, three) c = Clip(a, zero, five) p = Mul(x, c) y = Div(p, six)",
        "a = Add(x, three) c = Clip(a, zero, six) p = Mul(a, c) y = Div(p, six)",
        "h = HardSigmoid(x) y = Mul(x, h)",
        LAYER_NORM.format("<axes = [1]>", ""),
    ],
)
def test_what_stays(body):
    assert len(plain(body).split()) == body.count("(")


@pytest.mark.parametrize(
    ("body", "opset", "op"),
    [
        ("a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)", 11, "HardSwish"),
        (
            "a = Add(three, x) c = Clip(a, zero, six) p = Mul(c, sixth) y = Mul(p, x)",
            17,
            "HardSwish",
        ),
        ("h = HardSigmoid <alpha = 0.16666667> (x) y = Mul(x, h)", 13, "HardSwish"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) p = Mul(x, a) y = Mul(p, half)", 14, "Gelu"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(x, half) y = Mul(h, a)", 20, "Gelu"),
        (LAYER_NORM.format("<axes = [-1]>", ""), 11, "LayerNormalization"),
        (LAYER_NORM.format("", ", last"), 18, "LayerNormalization"),
        ("y = Softmax <axis = 3> (x)", 11, "Softmax"),
    ],
)
def test_spelled_out_operators_are_recognised(body, opset, op):
    assert plain(body, opset) == op


@pytest.mark.parametrize("attributes", ["alpha = 2.0", "beta = 0.5", "transB = 1, alpha = 3.0"])
def test_a_gemms_factors_go_into_its_weights(attributes):
    assert plain(f"y = Gemm <{attributes}> (x, m, b)", shape="n,4") == "Gemm"


def test_constants_that_would_grow_are_left():
    text = "(float[1] x) => (float[4096] y) { c = ConstantOfShape(size) y = Add(x, c) }"
    assert operators(as_proto(prepared(build(text, size=[4096]))))["ConstantOfShape"] == 1


def test_without_folding_weights_keep_their_values():
    model = prepared(CASES["batch norm"].model, fold=False)
    np.testing.assert_array_equal(find_layers(model)[0].tensor.numpy(), weight(8, 4, 3, 3))


def test_a_folded_layer_answers_to_its_source_names_and_changed_tensors_get_new_ones():
    body = "[dense] p = MatMul(x, m) q = Add(p, b) [scale] y = Mul(q, v)"
    model = prepared(build(f"(float[n,4] x) => (float[n,4] y) {{ {body} }}", **CONSTANTS))
    (layer,) = find_layers(model)
    assert layer.aliases >= {"dense", "scale", "m", "v"}
    assert layer.source_weight == "m"
    assert not {"p", "q", "m"} & {value.name for value in all_values(model)}


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_unnamed_nodes_are_named_for_their_outputs(order):
    lines = ["a = Relu(x)", "[Neg_y] b = Tanh(a)", "y = Neg(b)"]
    model = build(f"(float[4] x) => (float[4] y) {{ {' '.join(lines[i] for i in order)} }}")
    assert [node.name for node in prepared(model).graph] == ["Relu_a", "Neg_y", "Neg_y_"]


def test_tensors_in_subgraphs_are_keyed_by_their_path():
    layers = find_layers(prepared(CASES["a branch that never runs"].model))
    assert [(layer.name, layer.input.name) for layer in layers] == [
        ("If_y/then_branch/taken", "If_y/then_branch/h"),
        ("If_y/else_branch/idle", "If_y/else_branch/h"),
    ]


def test_each_call_of_a_function_is_a_layer_of_its_own():
    layers = find_layers(prepared(CASES["local functions"].model))
    assert len({layer.key for layer in layers}) == 2


@pytest.mark.parametrize(("change", "weights"), [(0, 1), (1e-3, 2)])
@pytest.mark.parametrize("op", ["MatMul", "Gemm <transB = 1>"])
def test_only_an_exact_copy_of_a_table_is_tied_to_it(op, change, weights):
    table = weight(32, 16)
    head = table.copy()
    head[-1, -1] += change
    text = f"(int64[n] i) => (float[n,32] y) {{ e = Gather(table, i) y = {op} (e, head) }}"
    model = build(text, table=table, head=head.T if op == "MatMul" else head)
    result, data = prepared(model), batches(model)
    assert len(result.graph.initializers) == weights
    assert "head" in find_layers(result)[1].aliases
    assert sqnr(run(model, data), run(as_proto(result), data)) > 100
