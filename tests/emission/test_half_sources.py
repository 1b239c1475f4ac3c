"""A float16 or bfloat16 source keeps its type."""

import numpy as np
import onnx
import pytest

from quantcli.graph.load import load_model
from quantcli.runtimes.ort import OnnxRuntime
from tests.graph.fused_decoder import fused_decoder, prompts
from tests.graphs import build, nodes, on_integers, operators, sqnr, weight

HALF = weight(32, 32).astype(np.float16)


def attention_of(model):
    return next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")


def types_stored(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


@pytest.mark.parametrize(
    ("settings", "least"),
    [({"weights": "int8"}, 30), ({"weights": "q4_1"}, 12), ({"mode": "dynamic"}, 22)],
    ids=str,
)
def test_a_float16_cache_reaches_attention_with_no_cast(settings, least):
    result = on_integers(fused_decoder("float16"), prompts(1, np.float16), **settings)
    attention = attention_of(result.model)
    assert attention.input[3:5] == ["past_key", "past_value"]
    assert attention.output[1:] == ["present_key", "present_value"]
    assert result.sqnr() > least


@pytest.mark.parametrize(("kind", "code"), [("float16", 10), ("bfloat16", 16)])
def test_block_kernels_compute_in_the_type_of_the_source(kind, code):
    result = on_integers(fused_decoder(kind), [], weights="int8")
    model = result.model
    kernels = [node for node in model.graph.node if node.op_type == "MatMulNBits"]
    assert len(kernels) == 4
    assert kernels[-1].output == ["logits"]
    assert attention_of(model).input[0] == kernels[0].output[0]
    casts = {node.output[0]: node.attribute[0].i for node in model.graph.node if node.attribute}
    types = types_stored(model) | casts
    assert {types[kernel.input[2]] for kernel in kernels} == {code}

    feed = prompts(1, np.float16 if kind == "float16" else np.float32)[0]
    sessions = (OnnxRuntime("m").open(load_model(p).model) for p in (result.source, result.path))
    wanted, found = ([session.run(feed)["logits"]] for session in sessions)
    assert sqnr(wanted, found) > 30


def test_what_the_source_computes_in_float32_stays_float32():
    """The squares are past float16's range."""
    model = build(
        """(float16[n,32] x) => (float[n,32] y) {
            a = MatMul(x, w) wide = Cast<to=1>(a) large = Mul(wide, k) square = Mul(large, large)
            small = Div(square, k2) narrow = Cast<to=10>(small) b = MatMul(narrow, w)
            y = Cast<to=1>(b)
        }""",
        w=HALF,
        k=1e3,
        k2=1e6,
    )
    result = on_integers(model, weights="int8")
    assert result.sqnr() > 28
    assert operators(result.model)["Cast"] == 3


def test_a_cache_passes_through_both_branches_with_no_cast():
    model = build(
        """(float16[n,32] x, float16[m,32] past, bool flag) => (float16[k,32] present) {
            present = If(flag) <
                then_branch = yes () => (float16[k,32] t) {
                    p = MatMul(x, w) t = Concat<axis=0>(past, p) },
                else_branch = no () => (float16[k,32] e) { e = MatMul(x, w) }>
        }""",
        w=HALF,
    )
    result = on_integers(model, weights="int8")
    onnx.checker.check_model(result.model, full_check=True)
    assert "Cast" not in {node.op_type for node in nodes(result.model.graph)}
    assert result.sqnr() > 35
