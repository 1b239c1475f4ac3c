from dataclasses import replace

import numpy as np
import pytest

from quantcli.algorithms.rounder import Rounded, Rounder
from tests.graphs import batches, build, on_integers, quantized, run, sqnr, weight


def fragile():
    """`weak` reads values whose size a few huge ones set; it ignores those, and nothing folds."""
    spiky, blind = weight(16, 16, seed=1), weight(16, 16, seed=2)
    spiky[:, 0] *= 300
    blind[0] = 0
    text = """(float[n,t,16] x) => (float[n,t,16] y) {
        [first] a = MatMul(x, w1)
        [second] b = MatMul(a, w2)
        [weak] c = MatMul(b, w3)
        [last] y = MatMul(c, w4)
    }"""
    return build(text, w1=(16, 16), w2=spiky, w3=blind, w4=(16, 16))


def guarded(**settings):
    model = fragile()
    without = ["equalization", "clipping", "task-ranges"]
    settings = {"effort": "balanced", "without": without} | settings
    return on_integers(model, batches(model, 24, t=32), **settings)


def raised(result):
    return [name for name, precision in result.precisions.items() if precision != "int8"]


def test_a_ruinous_layer_is_raised_with_no_gate_and_then_no_longer_blamed():
    result = guarded()
    assert result.layers["weak"]["error_share"] < 0.5
    assert not any("weak" in text for text in result.report["advice"])
    assert raised(result) == ["weak"]
    assert "sensitive" in result.layers["weak"]["reason"]
    assert result.sqnr() > 25 > 10 > guarded(without=["equalization", "clipping", "guard"]).sqnr()


def test_a_sensitivity_is_the_outputs_sqnr_with_that_layer_alone_quantized():
    plain = {"without": ["equalization", "clipping", "gptq", "bias-correction"]}
    alone = guarded(include=["^last$"], **plain)
    assert guarded(**plain).layers["last"]["sensitivity"] == pytest.approx(alone.sqnr(), abs=1)


def test_a_gate_raises_only_as_many_layers_as_it_needs():
    loose, tight = guarded(min_sqnr=25), guarded(min_sqnr=40)
    assert loose.report["passed"] and tight.report["passed"]
    assert raised(loose) == ["weak"] and len(raised(tight)) > 1
    assert tight.sqnr(batches(fragile(), seed=5, t=32)) > 40


def test_a_gate_out_of_reach_fails_with_the_best_figure_and_writes_no_model():
    result = guarded(min_sqnr=150)
    (gate,) = result.report["gates"]
    assert not result.report["passed"] and not result.path.exists()
    assert 40 < gate["value"] < 150
    assert list(result.precisions.values()).count("float32") == 3
    (advice,) = result.report["advice"]
    assert "out of reach" in advice and "Lower it" in advice
    assert guarded(min_sqnr=150, keep_failed=True).path.exists()


def test_the_users_metric_drives_the_guard(tmp_path):
    file = tmp_path / "score.py"
    file.write_text(
        "def close(x, wanted, found):\n    return (abs(wanted['y'] - found['y']) < 0.1).mean()"
    )
    result = guarded(metric=f"{file}:close", min_metric=0.99)
    assert result.report["passed"] and "weak" in raised(result)
    assert any("--min-metric" in step["detail"] for step in result.report["steps"])


def test_small_scores_beside_large_boxes_are_not_ruined():
    w = weight(8, 16, 1, 1)
    w[:4] *= 500
    model = build(
        "(float[n,16,6,6] x) => (float[n,8,6,6] y) {[neck] a = Conv(x, v) [head] y = Conv(a, w)}",
        w=w,
        v=(16, 16, 1, 1),
    )
    result = on_integers(model, batches(model, 12), effort="balanced")
    wanted, found = (
        run(path, result.data)[0].reshape(-1, 8, 36)[:, 4:] for path in (result.source, result.path)
    )
    assert sqnr([wanted], [found]) > 30
    assert result.precisions["head"] in ("int8-weights", "float32")


def test_a_pinned_layer_is_never_raised():
    result = guarded(rules=[{"pattern": "weak", "precision": "int8"}])
    assert result.precisions["weak"] == "int8"
    assert result.report["advice"][0].endswith("--exclude '^weak$'")
    assert any("far from the float model" in warning for warning in result.report["warnings"])


def test_int4_keeps_the_most_sensitive_layer_in_8_bits():
    branches = " ".join(f"[layer{i}] a{i} = MatMul(x, w{i})" for i in range(10))
    total = f"y = Sum({', '.join(f'a{i}' for i in range(10))})"
    weights = {f"w{i}": weight(64, 32, seed=i) * np.float32(5 if i == 7 else 1) for i in range(10)}
    model = build(f"(float[n,t,64] x) => (float[n,t,32] y) {{{branches} {total}}}", **weights)
    result = quantized(model, batches(model, 8), weights="int4")
    assert [name for name, kind in result.precisions.items() if kind != "int4"] == ["layer7"]
    assert result.report["steps"][-1]["detail"] == "1 layer(s) raised in precision, at little cost"


def test_a_missed_size_is_not_met_with_advice_to_exclude():
    result = guarded(rules=[{"pattern": "weak", "precision": "int8"}], max_size=1e-6)
    assert not result.report["passed"]
    assert not any("add --exclude" in text for text in result.report["advice"])


def spoil_gptq(monkeypatch, spoils):
    """With `gptq`, a layer for which `spoils(layer, choice)` holds gets far too large weights."""
    weight_of = Rounder.weight

    def spoiled(rounder, layer, choice, affine):
        rounded = weight_of(rounder, layer, choice, affine)
        if "gptq" in rounder.algorithms and spoils(layer, choice):
            return Rounded(rounded.rows, replace(rounded.grid, scale=rounded.grid.scale * 9))
        return rounded

    monkeypatch.setattr(Rounder, "weight", spoiled)


def gptq_outcomes(result):
    return [step["outcome"] for step in result.report["steps"] if step["name"] == "gptq"]


def test_a_step_undone_for_a_layer_that_is_then_raised_is_taken_again(monkeypatch):
    spoil_gptq(monkeypatch, lambda layer, choice: layer.name == "weak" and choice.format.static)
    result = guarded()
    assert gptq_outcomes(result) == ["undone", "kept"]
    assert raised(result) == ["weak"]
    fresh = batches(fragile(), 8, seed=5, t=32)
    assert result.sqnr(fresh) > guarded(without=["equalization", "clipping", "gptq"]).sqnr(fresh)


def test_a_step_that_still_does_harm_after_the_guard_stays_undone(monkeypatch):
    spoil_gptq(monkeypatch, lambda layer, _: layer.name == "last")
    result = guarded()
    assert gptq_outcomes(result) == ["undone"]
    without = guarded(without=["equalization", "clipping", "task-ranges", "gptq"])
    assert result.path.read_bytes() == without.path.read_bytes()


@pytest.mark.parametrize(("spread", "outcome"), [(1, "kept"), (300, "undone")])
def test_hard_swish_runs_on_integers_unless_its_channels_need_equalizing(spread, outcome):
    scales = np.geomspace(1, spread, 64, dtype=np.float32).reshape(-1, 1, 1, 1)
    model = build(
        """(float[1,64,16,16] x) => (float[1,64,14,14] y) {
            a = Conv(x, u) b = HardSwish(a) c = Mul(b, k) y = Conv(c, v) }""",
        u=weight(64, 64, 3, 3, seed=1) / 24 * scales,
        k=np.float32(0.5),
        v=weight(64, 64, 1, 1, seed=2) / scales.reshape(1, -1, 1, 1),
    )
    result = on_integers(model, batches(model, 12), effort="balanced", placement="auto")
    steps = {step["name"]: step["outcome"] for step in result.report["steps"]}
    assert steps["placement"] == outcome and result.sqnr() > 26


def test_a_frontier_points_flag_gives_its_score_and_no_point_is_worse_in_every_way():
    frontier = guarded().report["frontier"]
    scores = [point["score"] for point in frontier if not point["chosen"]]
    assert scores == sorted(scores)
    point = next(p for p in frontier if p["chosen"])
    again = guarded(min_score=float(point["flag"].split()[1]), keep_failed=True).report["frontier"]
    assert again[0]["score"] == frontier[0]["score"]
    assert [(p["raised"], p["score"]) for p in again if p["chosen"]] == [
        (point["raised"], point["score"])
    ]


def test_the_chosen_point_has_the_written_models_size():
    result = guarded()
    (chosen,) = (point for point in result.report["frontier"] if point["chosen"])
    assert chosen["bytes"] == result.path.stat().st_size


def test_a_target_with_no_prices_predicts_no_speed():
    frontier = guarded(target="tensorrt", placement="auto").report["frontier"]
    assert {point["speedup"] for point in frontier} == {None}


def test_a_size_limit_that_keeps_a_gate_out_of_reach_is_named():
    assert "within --max-size" in guarded(min_sqnr=150, max_size=1).report["advice"][0]


def test_more_batches_are_judged_only_near_the_goal():
    def names(**gates):
        return [step["name"] for step in guarded(exclude=["weak"], **gates).report["steps"]]

    assert "more batches" in names(min_sqnr=45)
    assert "more batches" not in names(min_sqnr=10)


def test_late_feature_maps_keep_their_extremes_for_as_far_back_as_that_helps():
    """Rare large values come twice: early as noise that nothing reads, late as the signal."""
    eye = np.eye(16, dtype=np.float32)[..., None, None]
    deaf = eye * (np.arange(16) > 0)[:, None, None].astype(np.float32)
    early = " ".join(f"h{i + 1} = Conv(h{i}, {'deaf' if i == 7 else 'eye'})" for i in range(8))
    late = " ".join(f"g{i + 1} = Conv(g{i}, eye)" for i in range(7))
    text = f"""(float[1,16,48,48] h0) => (float[] y) {{
        {early} g0 = Abs(h0) {late} over = Sub(g7, high) rare = Relu(over) y = Add(h8, rare)
    }}"""
    model = build(text, eye=eye, deaf=deaf, high=20.0)
    data = batches(model, 12)
    for batch in data:
        batch["h0"][0, 0, 0, 0] = 40
    result = on_integers(model, data, effort="balanced", without=["equalization", "guard"])
    tries = [step["outcome"] for step in result.report["steps"] if step["name"] == "extremes"]
    assert tries == ["kept", "undone"]
    ranges = {name: tensor["range"][1] for name, tensor in result.report["tensors"].items()}
    assert ranges["h3"] < 35 and ranges["g3"] == pytest.approx(40, rel=0.01)
