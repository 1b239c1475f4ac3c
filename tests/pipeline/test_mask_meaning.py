"""Masks whose meaning only a run shows, and padding that holds NaN."""

import numpy as np
import pytest

from quantcli.data.polarity import learn_padding
from quantcli.graph.load import load_model
from quantcli.graph.masks import discarded_at_padding, padding_value
from tests.graphs import build, on_integers, prepared, quantized, run, saved, sqnr

MASKED = """(float[n,t,16] x, bool[n,t] {mask}) => (float{shape} y) {{
    [first] a = MatMul(x, w)  r = Relu(a)  [second] h = MatMul(r, v)
    real = Where({mask}, {sides})  {using}
}}"""
# The mask becomes a length, and the length a mask again.
BY_LENGTH = """length = ReduceSum(real, axis)  s = Shape(x)  t = Gather(s, second)
    end = Cast<to=1>(t)  places = Range(zero, end, one)  inside = Less(places, length)
    keep = Unsqueeze(inside, last)  """
USES = {
    "pooled": ("[n,1,16]", BY_LENGTH + "k = Where(keep, h, zero)  y = ReduceSum(k, axis)"),
    "zeroed": ("[n,t,16]", BY_LENGTH + "y = Where(keep, h, zero)"),
    "mixed": (
        "[n,t,16]",
        BY_LENGTH + "k = Where(keep, h, zero)  sum = ReduceSum(k, axis)  y = Add(sum, h)",
    ),
    "divided": (
        "[n,t,16]",
        """u = Unsqueeze(real, last)  z = Mul(h, u)  nan = Div(z, u)  [third] p = MatMul(nan, w)
        keep = Cast<to=9>(u)  y = Where(keep, p, zero)""",
    ),
}
CONSTANTS = {"zero": 0.0, "one": 1.0, "axis": [1], "last": [2], "second": np.int64(1)}


def masked(use, padding, mask="mask"):
    shape, using = USES[use]
    sides = "zero, one" if padding else "one, zero"
    text = MASKED.format(mask=mask, shape=shape, sides=sides, using=using)
    return build(text, w=(16, 16), v=(16, 16), **CONSTANTS)


def padded(padding, fill=0.0):
    rng = np.random.default_rng(0)
    is_padding = np.arange(12) >= np.array([[9], [5], [7], [11]])
    tokens = np.where(is_padding[..., None], fill, rng.normal(size=(4, 4, 12, 16)))
    return [{"x": np.float32(x), "mask": is_padding == padding} for x in tokens]


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", ["attention_mask", "padding_mask"])
def test_a_run_shows_which_value_is_padding(name, use, padding):
    model = load_model(saved(masked(use, padding, name))).model
    learn_padding(model)
    assert padding_value(model.graph.inputs[1]) == padding


@pytest.mark.parametrize("settings", [{}, {"shape": {"x": "4x12x16"}}])
def test_ranges_come_from_the_real_tokens(settings):
    result = on_integers(masked("pooled", padding=1), padded(1, fill=0.01), **settings)
    assert result.precisions["first"] == "int8" and result.sqnr() > 30


@pytest.mark.parametrize(("use", "fill"), [("divided", 0.0), ("pooled", np.nan)])
@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_dynamic_ranges_are_not_spoiled_by_nan_in_the_padding(use, fill, effort):
    result = quantized(masked(use, padding=0), [], mode="dynamic", effort=effort)
    data = padded(0, fill)
    assert set(result.precisions.values()) == {"int8-token"}
    assert sqnr(run(result.source, data), run(result.path, data)) > 30


def test_a_tensor_that_also_reaches_an_output_whole_is_not_discarded():
    names = {value.name for value in discarded_at_padding(prepared(masked("mixed", padding=0)))}
    assert not names & {"x", "r", "h"}
