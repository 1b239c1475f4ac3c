"""Skipping padding changes no real token's result, or else the graph is left alone."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from quantcli.emission.packing import skip_padding
from quantcli.runtimes.ort import OnnxRuntime
from tests.emission.encoders import FUSED, HIDDEN, KEY_MASK, PLAIN_MASK, encoder, tokens
from tests.graphs import as_proto, operators, session

BATCHES = [
    tokens("111100", "001111", "101001", "000000", "111111", "000001"),
    tokens("0110"),
    tokens("1" * 30 + "0" * 9),
    tokens("1", "0"),
]
POSITION_BIAS = (
    "both = Concat <axis = 0> (length, length) near = Slice(position_bias, starts, both, at23)"
    " steep = Mul(near, thousands)"
    " placed = Add(scores, steep) masked = Add(placed, b) p = Softmax(masked)"
)
CAUSAL = (
    "both = Concat <axis = 0> (length, length) all = Expand(lowest, both)"
    " later = Trilu(all, second) sees = Min(b, later)"
    " masked = Add(scores, sees) p = Softmax(masked)"
)
FILLED = (
    "m = Cast <to = 9> (attention_mask) b = Unsqueeze(m, at12)",
    "masked = Where(b, scores, lowest) p = Softmax(masked)",
)
GUARDED = "masked = Add(scores, b) w = Softmax(masked) bad = IsNaN(w) p = Where(bad, naught, w)"
AS_GEMM = (
    "rows = Reshape(a, flat) u = Gemm(rows, up) r = Relu(u) rows2 = Gemm(r, down)"
    " size = Shape(a) d = Reshape(rows2, size)"
)
MEAN = "m3 = Unsqueeze(m, at2) kept = Mul(h, m3) y = ReduceSum <keepdims = 0> (kept, at1)"


def packed(model, changes_outputs=False, **options):
    copy = ir.from_proto(onnx.load_from_string(model.SerializeToString()))
    packing = skip_padding(copy, OnnxRuntime("model", threads=1), changes_outputs, **options)
    return packing, as_proto(copy)


def rows_through_layers(model, batch):
    model.graph.output.append(onnx.ValueInfoProto(name="u"))
    return session(model).run(["u"], batch)[0].size // 32


def assert_same(source, written, batches, only_real=False):
    reference = session(source)
    for runtime in (session(written), session(written, optimized=False)):
        for batch in batches:
            (wanted,), (found,) = reference.run(None, batch), runtime.run(None, batch)
            assert found.shape == wanted.shape
            assert np.isfinite(found).all()
            where = batch["attention_mask"] > 0 if only_real else ...
            np.testing.assert_allclose(found[where], wanted[where], atol=2e-5)


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"scores": FUSED, "weights": GUARDED, "opset": 20},
        {"weights": POSITION_BIAS},
        {"weights": CAUSAL},
        {"mask": FILLED[0], "weights": FILLED[1]},
        {"feed_forward": AS_GEMM},
        {"ending": MEAN},
        {"ending": "y = Gather <axis = 1> (h, last)"},
        {"ending": "m3 = Unsqueeze(m, at2) y = Mul(h, m3)"},
        {"mask": KEY_MASK.format("lowest").replace("n = Sub(one, m)", "n = Identity(m)")},
    ],
    ids=["eager", "fused", "bias", "causal", "filled", "gemm", "mean", "last", "zeroed", "inverse"],
)
def test_outputs_stay_the_same_with_any_padding(parts):
    source = encoder(**parts)
    packing, written = packed(source)
    assert packing.done
    assert_same(source, written, BATCHES)


@pytest.mark.parametrize("sizes", ["1, 6", "6, 6", "batch, 6"])
def test_fixed_sizes_are_packed_too(sizes):
    source = encoder(scores=FUSED, sizes=sizes)
    packing, written = packed(source)
    singles = [tokens(row) for row in ("111100", "011010", "000000")]
    assert packing.done
    assert_same(source, written, singles if sizes == "1, 6" else BATCHES[:1])


@pytest.mark.parametrize("scores", [{}, {"scores": FUSED}])
def test_only_real_tokens_reach_the_layers_and_no_head_is_transposed(scores):
    _, written = packed(encoder(ending=MEAN, **scores))
    assert operators(written)["Transpose"] == 1  # of the indices
    assert rows_through_layers(written, tokens("111100", "001111", "101001")) == 11


def test_a_sample_keeps_all_its_tokens_if_the_picked_one_is_padding():
    _, written = packed(encoder())
    assert rows_through_layers(written, tokens("110000", "011000")) == 2 + 6


def test_an_output_with_rows_for_padding_needs_leave():
    source = encoder(ending=HIDDEN)
    packing, written = packed(source)
    assert (packing.done, packing.padded_outputs) == (False, ("y",))
    assert operators(written)["FusedMatMul"] == 2
    assert rows_through_layers(packed(source)[1], tokens("1100")) == 4
    assert_same(source, written, BATCHES)
    packing, written = packed(source, changes_outputs=True)
    assert packing.done
    assert_same(source, written, BATCHES, only_real=True)


@pytest.mark.parametrize("weights", [POSITION_BIAS, CAUSAL, GUARDED])
@pytest.mark.parametrize("fill", ["lowest", "thousands"])
def test_padded_rows_that_are_kept_stay_the_same(weights, fill):
    source = encoder(mask=KEY_MASK.format(fill), weights=weights, ending=HIDDEN)
    # Such a fill rounds the scores of a sample with no real token to three decimals.
    batches = BATCHES if fill == "lowest" else BATCHES[1:3]
    assert_same(source, packed(source)[1], batches)


def test_the_caller_may_pick_a_position():
    source = encoder(ending=HIDDEN)
    _, written = packed(source, changes_outputs=True, picked=["first"])
    wanted, found = (session(model).run(None, BATCHES[0])[0][:, 0] for model in (source, written))
    np.testing.assert_allclose(found, wanted, atol=2e-5)


@pytest.mark.parametrize(
    "parts",
    [
        {"weights": "p = Softmax(scores)"},
        {"mask": KEY_MASK.format("mild")},
        {"mask": PLAIN_MASK.replace("at12", "at13")},  # it masks queries, and not keys
        {"mask": "f = Cast <to = 1> (input_ids) g = Min(f, one) "
         + PLAIN_MASK.replace("b = Unsqueeze(o,", "gated = Mul(o, g) b = Unsqueeze(gated,")},
        {"weights": "masked = Add(scores, b) w = Softmax(masked) p = Add(w, half)"},
        {"weights": "masked = Add(scores, b) p = Softmax <axis = 2> (masked)"},
        {"ending": "y = ReduceMean <axes = [1]> (h)"},
        {"ending": "m3 = Unsqueeze(m, at2) t = Mul(h, m3) y = ReduceMax <axes = [1]> (t)"},
        {"ending": "n3 = Unsqueeze(n, at2) t = Mul(h, n3) y = ReduceSum(t, at1)"},
        {"ending": "y = ReduceMean <axes = [0]> (h)"},
        {"ending": "y = Gather <axis = 1> (h, second)"},
        {"ending": "y = Slice(h, at0, two, at1)"},
        {"ending": "y = CumSum(h, second)"},
        {"ending": "t = Transpose <perm = [0, 2, 1]> (h) y = Conv <pads = [1, 1]> (t, taps)"},
        {"ending": "t = Transpose <perm = [0, 2, 1]> (h) y = MatMul(t, h)"},
        {"ending": "t = Reshape(h, flat) y = Softmax <axis = 0> (t)"},
        {"ending": "yes = Cast <to = 9> (one) y = If(yes) <then_branch = then () => (float[] t)"
         " { t = ReduceMean(h) }, else_branch = else () => (float[] f) { f = ReduceMax(h) }>"},
    ],
)  # fmt: skip
def test_a_graph_in_which_padding_counts_is_left_alone(parts):
    source = encoder(**parts)
    session(source).run(None, BATCHES[0])
    packing, written = packed(source, changes_outputs=True)
    assert not packing.done
    assert "does not run" not in packing.reason
    assert operators(written) == operators(source)


@pytest.mark.parametrize("ending", [MEAN, HIDDEN])
def test_a_padded_key_that_scores_far_above_the_real_ones_still_has_no_weight(ending):
    source = encoder(ending=ending)
    for tensor in source.graph.initializer:
        if tensor.name in ("wq", "wk"):
            loud = onnx.numpy_helper.to_array(tensor) * 100
            tensor.CopyFrom(onnx.numpy_helper.from_array(loud, tensor.name))
    assert_same(source, packed(source)[1], BATCHES)
