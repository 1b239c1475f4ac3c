"""Without VNNI, x86 adds neighbouring uint8 x int8 products in 16 bits.

Inputs of 255 and weights at their limit are the worst case. Other CPUs pass at any limit.
"""

import numpy as np
import pytest

from tests.graphs import build, on_integers


def extreme(shape, axis):
    """Any two inputs share a sign in some output channel, except neighbours along `axis`."""
    signs = np.random.default_rng(0).choice([-1, 1], shape).astype(np.float32)
    along = np.moveaxis(signs, axis, 0)
    along[1::2] = -along[: len(along) // 2 * 2 : 2]
    return signs


def brightest(*shape):
    mixed = np.random.default_rng(0).choice([0, 1], shape, p=[0.2, 0.8]).astype(np.float32)
    return [{"x": np.ones(shape, np.float32)}, {"x": mixed}]


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (5,), (3, 1, 2)], ids=str)
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [
        *[(1, 1, 16), (1, 2, 16), (1, 3, 16), (1, 6, 7), (1, 8, 16), (1, 34, 24), (1, 64, 32)],
        *[(2, 3, 8), (4, 2, 8), (2, 16, 16), (4, 1, 4), (4, 2, 1), (16, 1, 1), (7, 1, 1)],
    ],
)
def test_convolutions_never_saturate(kernel, groups, inputs, outputs):
    shape = (1, groups * inputs, *[6] * len(kernel))
    model = build(
        f"""(float{list(shape)} x) => (float[?,?{",?" * len(kernel)}] y)
        {{ y = Conv <group = {groups}> (x, w) }}""",
        w=extreme((groups * outputs, inputs, *kernel), 1),
    )
    result = on_integers(model, brightest(*shape), method="minmax")
    assert result.kernels["QLinearConv"] == 1
    assert result.sqnr() > 35


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("op", ["MatMul", "Gemm", "Gemm <transB = 1>"])
@pytest.mark.parametrize(("rows", "inputs"), [(1, 2), (1, 33), (9, 7), (9, 1030)])
def test_products_never_saturate(mode, op, rows, inputs):
    weight = extreme((inputs, 19), 0)
    model = build(
        f"(float[n,{inputs}] x) => (float[n,19] y) {{ [layer] y = {op} (x, w) }}",
        w=weight.T if "transB" in op else weight,
    )
    data = [*brightest(rows, inputs), {"x": np.eye(rows, inputs, dtype=np.float32)}]
    result = on_integers(model, data, mode=mode, method="minmax")
    assert result.layers["layer"]["integer_kernel"]
    assert result.sqnr() > 60


@pytest.mark.parametrize(
    ("target", "weight", "largest"),
    [
        ("ort-cpu", np.ones((4, 4, 3, 3)), 64),
        ("ort-cpu", extreme((4, 4, 3, 3), 1), 127),
        ("ort-vnni", np.ones((4, 4, 3, 3)), 127),
    ],
)
def test_weights_give_up_a_bit_only_where_a_pair_needs_it(target, weight, largest):
    text = "(float[1,4,5,5] x) => (float[1,4,3,3] y) { y = Conv(x, w) }"
    result = on_integers(build(text, w=np.float32(weight)), target=target)
    assert np.abs(result.stored["w_int8"]).max() == largest
