"""Equalization in a decoder whose norms and attention are fused."""

import numpy as np

from tests.algorithms.test_equalize import recipes
from tests.graph.fused_decoder import HEAD_SIZE, WIDTH, fused_decoder, prompts
from tests.graphs import as_proto, operators, run, sqnr, weight

LOUD = np.where(np.arange(WIDTH) % HEAD_SIZE == 3, 30, 1).astype(np.float32)
LOUD_NORM = {"inner_gain": LOUD, "w_up": weight(WIDTH, WIDTH) / 8}


def test_a_fused_norm_takes_the_division_and_its_residual_stays():
    model = fused_decoder(**LOUD_NORM)
    data = prompts()
    before, after = recipes(model, data, weights="int4", include=["^up$"])
    rescaled = as_proto(after.planner.model)
    assert after.origins["inner_equalized"] == "inner"
    assert "Mul" not in operators(rescaled)
    wanted = run(model, data)
    assert sqnr(wanted, run(rescaled, data)) > 90
    plain, equalized = (
        sqnr(wanted[:1], run(as_proto(x.build()), data)[:1]) for x in (before, after)
    )
    assert equalized > plain + 1


def test_loud_values_are_evened_out_after_attention_and_the_cache_keeps_them():
    values = np.r_[np.ones(3 * HEAD_SIZE), LOUD[:HEAD_SIZE]]
    model = fused_decoder(w_qkv=weight(WIDTH, 4 * HEAD_SIZE) * values)
    data = prompts()
    _, after = recipes(model, data, weights="int4")
    assert after.origins["mixed_equalized"] == "mixed"
    assert sqnr(run(model, data), run(as_proto(after.planner.model), data)) > 90


def test_no_channel_of_a_float16_model_grows():
    _, after = recipes(
        fused_decoder("float16", **LOUD_NORM), prompts(4, np.float16), weights="int4"
    )
    gains = after.planner.model.graph.initializers["inner_gain_equalized"].const_value.numpy()
    assert (gains <= LOUD * 1.001).all()
    assert gains.max() < LOUD.max() / 2
