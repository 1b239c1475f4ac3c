"""Mixtures of experts: fused as MoE, or picked from a stack."""

import numpy as np
import pytest

from quantcli import Rule
from tests.graphs import build, from_release, on_integers, operators, weight

EXPERTS = 4


def mixture(kind="float", inner=64, width=32):
    dtype = np.dtype("float32" if kind == "float" else kind)
    weights = {
        "router": weight(width, EXPERTS),
        "gate_up": weight(EXPERTS, 2 * inner, width) * 8,
        "up_bias": weight(EXPERTS, 2 * inner),
        "down": weight(EXPERTS, width, inner) * 8,
        "down_bias": weight(EXPERTS, width) / 4,
    }
    text = f"""({kind}[n,{width}] x) => ({kind}[n,{width}] y) {{
        [route] scores = MatMul(x, router)
        [experts] y = com.microsoft.MoE<k=2, activation_type="swiglu", swiglu_fusion=1,
            normalize_routing_weights=1>(x, scores, gate_up, up_bias, down, down_bias)
    }}"""
    return build(text, **{name: array.astype(dtype) for name, array in weights.items()})


def kernel_of(result):
    node = next(node for node in result.model.graph.node if node.op_type == "QMoE")
    return {attribute.name: attribute.i for attribute in node.attribute}


@from_release(31)
@pytest.mark.parametrize(
    ("kind", "settings", "bits", "least"),
    [
        ("float", {"weights": "int4", "effort": "balanced"}, 4, 15),
        ("float", {"weights": "q4_0"}, 4, 14),
        ("float", {"mode": "dynamic"}, 8, 33),
        ("float16", {"weights": "int4"}, 4, 14),
    ],
    ids=str,
)
def test_experts_run_on_their_quantized_kernel(kind, settings, bits, least):
    result = on_integers(mixture(kind), **settings)
    assert kernel_of(result)["expert_weight_bits"] == bits
    assert result.sqnr() > least
    assert result.precisions["route"].startswith("float")
    assert result.layers["experts"]["integer_kernel"]
    assert not [w for w in result.report["warnings"] if "planned for" in w]


@from_release(24)
def test_the_block_shrinks_until_it_divides_every_weight():
    result = on_integers(mixture(inner=48), weights="int4")
    assert kernel_of(result)["block_size"] == 16
    assert result.sqnr() > 15


@from_release(24)
def test_experts_that_no_block_divides_are_stored_in_8_bits():
    result = on_integers(mixture(inner=24), weights="int4")
    assert result.precisions["experts"] == "int8-weights"
    assert result.sqnr() > 30


@from_release(31)
@pytest.mark.parametrize(
    ("kind", "width", "release"),
    [
        ("float", 64, "1.24"),
        ("float16", 64, "1.28"),
        ("float", 32, "1.31"),
        ("float16", 32, "1.31"),
    ],
)
def test_the_report_names_the_first_release_that_runs_the_experts(kind, width, release):
    result = on_integers(mixture(kind, width=width), weights="q4_0")
    assert result.report["runtime"]["needs"] == release


@from_release(31)
def test_a_rule_for_one_weight_raises_the_whole_node():
    rules = [Rule(pattern="^down$", precision="int8-block")]
    result = on_integers(mixture(), weights="int4", rules=rules)
    assert kernel_of(result)["expert_weight_bits"] == 8
    assert result.sqnr() > 33


@pytest.mark.parametrize(
    "pick",
    ["w = Gather<axis=-3>(stack, ids)", "i = Unsqueeze(ids, one) w = GatherND(stack, i)"],
)
def test_experts_picked_from_a_stack_are_stored_in_blocks(pick):
    model = build(
        f"(float[n,1,32] x, int64[n] ids) => (float[n,1,32] y) {{ {pick} y = MatMul(x, w) }}",
        stack=(16, 32, 32),
        one=[1],
    )
    result = on_integers(model, weights="int4")
    assert set(result.precisions.values()) == {"int4"}
    assert result.sqnr() > 19
    assert result.path.stat().st_size < result.source.stat().st_size / 3
    assert operators(result.model)["MatMul"] == 1
