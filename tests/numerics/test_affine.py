import numpy as np
import pytest

from quantcli.numerics.affine import Affine, asymmetric, symmetric
from tests.graphs import build, run


@pytest.mark.parametrize(
    ("span", "dtype", "scale", "zero_point"),
    [
        ((1, 1), "uint8", 1 / 255, 0),
        ((-1, 3), "uint8", 4 / 255, 64),
        ((-5, -2), "uint8", 5 / 255, 255),
        ((-1, 3), "int8", 4 / 255, -64),
        ((-1, 3), "uint16", 4 / 65535, 16384),
        ((0, 0), "uint8", 1 / 255, 0),
        ((-3e38, 3e38), "uint8", 6e38 / 255, 128),
    ],
)
def test_asymmetric(span, dtype, scale, zero_point):
    assert asymmetric(span, dtype) == Affine(float(np.float32(scale)), zero_point, dtype)


@pytest.mark.parametrize(("span", "reach"), [((1, 1), 1), ((-4, 2), 4), ((0, 0), 1)])
def test_symmetric(span, reach):
    assert symmetric(span) == Affine(float(np.float32(reach / 127)), 0, "int8")


def test_a_narrow_range_is_widened():
    assert asymmetric((0, 1e-9), "uint16", min_width=1e-4).range == pytest.approx((0, 1e-4))


def test_a_range_holds_zero_and_stays_inside_its_bounds():
    rng = np.random.default_rng(0)
    for _ in range(500):
        span = tuple(np.sort(rng.normal(size=2) * 10 ** rng.uniform(-6, 6)))
        inside = -rng.choice([0, 1e-3, 0.3, np.inf]), rng.choice([1e-3, 6, np.inf])
        low, high = asymmetric(span, inside=inside).range
        assert inside[0] * (1 + 1e-6) <= low <= 0 <= high <= inside[1] * (1 + 1e-6)
        assert high > low


@pytest.mark.parametrize(
    "affine", [asymmetric((-1, 3)), symmetric((-2, 2)), Affine(0.5, 3, "uint16")]
)
def test_it_rounds_as_the_runtime_does(affine):
    values = np.float32([*np.random.default_rng(0).normal(size=500) * 3, 0.25, 0.75, 1e9, -1e9])
    model = build(
        f"""(float[n] x) => ({affine.dtype}[n] q, float[n] y) {{
            q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)
        }}""",
        opset=21, scale=affine.scale, zero=np.array(affine.zero_point, affine.dtype),
    )  # fmt: skip
    integers, restored = run(model, [{"x": values}], optimized=False)
    np.testing.assert_array_equal(affine.quantize(values), integers)
    np.testing.assert_allclose(affine.round_trip(values), restored, rtol=1e-6)
