"""--include, --exclude and per-layer rules."""

import numpy as np
import pytest

from quantcli import Rule
from tests.graphs import batches, build, on_integers

MODEL = build(
    """(float[n,4,3,3] x) => (float[n,8] y) {
        [stem] a = Conv(x, w_stem) [norm] n = BatchNormalization(a, v, v, v, v) r = Relu(n)
        f = Flatten(r) [left] p = Gemm(f, w_left, b) [right] q = MatMul(f, w_right) y = Mul(p, q)
    }""",
    w_stem=(4, 4, 1, 1), v=np.ones(4, np.float32), w_left=(36, 8), b=(8,), w_right=(36, 8),
)  # fmt: skip


@pytest.mark.parametrize(
    ("settings", "in_float"),
    [
        ({"exclude": ["^le"]}, ["left"]),
        ({"exclude": ["w_right$"]}, ["right"]),
        ({"exclude": ["norm"]}, ["stem"]),
        ({"include": ["stem", "left"]}, ["right"]),
        ({"include": ["stem", "left"], "exclude": ["stem"]}, ["stem", "right"]),
        ({"exclude": ["left"], "rules": [Rule(pattern="left", precision="int8")]}, ["left"]),
    ],
)
def test_patterns_search_node_and_weight_names(settings, in_float):
    result = on_integers(MODEL, **settings)
    assert [name for name, found in result.precisions.items() if found == "float32"] == in_float


@pytest.mark.parametrize(
    ("precision", "kernel"),
    [
        ("float32", "MatMul"),
        ("fp16", "MatMul"),
        ("int8-weights", "MatMul"),
        ("int8-dynamic", "DynamicQuantizeMatMul"),
        ("int8-block", "MatMulNBits"),
        ("int4", "MatMulNBits"),
        ("q4_1", "MatMulNBits"),
    ],
)
def test_a_later_rule_sets_the_precision(precision, kernel):
    rules = [Rule(pattern=".", precision="int8"), Rule(pattern="right", precision=precision)]
    result = on_integers(MODEL, rules=rules, placement="auto")
    assert result.precisions == {"stem": "int8", "left": "int8", "right": precision}
    assert result.kernels[kernel] == result.kernels["QGemm"] == result.kernels["QLinearConv"] == 1
    assert result.sqnr() > 18


def test_rules_that_set_different_keys_add_up():
    rules = [
        Rule(pattern="stem|left", granularity="tensor"),
        Rule(pattern="stem", method="entropy"),
    ]
    result = on_integers(MODEL, rules=rules, method="minmax")
    scales = {n: a.size for n, a in result.stored.items() if n.startswith("w_") and "scale" in n}
    assert sorted(scales.values()) == [1, 1, 8]
    assert [result.report["tensors"][name]["method"] for name in "xr"] == ["entropy", "minmax"]
    assert all(layer["integer_kernel"] for layer in result.layers.values())


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_a_forced_range_holds(effort):
    data = [{"x": b["x"] * np.float32([[[30]], [[1]], [[1]], [[1]]])} for b in batches(MODEL, 6)]
    rules = [Rule(pattern="stem", range=(-1, 3), precision="int8")]
    result = on_integers(MODEL, data, rules=rules, effort=effort)
    assert (result.stored["x_scale"], result.stored["x_zero"]) == (np.float32(4 / 255), 64)
    assert result.report["tensors"]["x"]["method"] == "forced by a rule"


@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_where_layers_share_an_input_the_later_rule_wins(order):
    rules = [Rule(pattern=order[0], range=(0, 1)), Rule(pattern=order[1], range=(0, 5))]
    tensors = on_integers(MODEL, rules=rules).report["tensors"]
    assert tensors["f"]["range"] == pytest.approx([0, 5])


def test_a_pattern_that_matches_nothing_gets_a_warning():
    rules = [Rule(pattern="neck", method="mse")]
    warnings = on_integers(MODEL, exclude=["tail", "left"], rules=rules).report["warnings"]
    assert [text.split("'")[1] for text in warnings if "matches no layer" in text] == [
        "tail",
        "neck",
    ]
