from pathlib import Path

import numpy as np
import pytest

import quantcli
from quantcli.pipeline.inspect import inspect
from tests.graphs import batches, build, on_integers, operators, run, saved, sqnr, weight

SAMPLE = Path(__file__).parents[2] / "sample_data"
TWO_LAYERS = """(float[n,t,64] x) => (float[n,t,64] y) {
    [up] a = MatMul(x, w1)
    b = Add(a, bias)
    c = Relu(b)
    [down] y = MatMul(c, w2)
}"""


def network(loud=1):
    scale = np.float32([loud] + [1] * 127)
    w1, w2 = weight(64, 128) * scale, weight(128, 64) / scale[:, None]
    return build(TWO_LAYERS, w1=w1, bias=(128,), w2=w2)


def outcomes(result):
    return {step["name"]: step["outcome"] for step in result.report["steps"]}


def calibrated(model, data, folder):
    config = quantcli.Config(report=[str(folder / "calibration.json")], threads=1)
    quantcli.calibrate(model, data, folder / "ranges.qcal", config)
    return str(folder / "ranges.qcal")


def test_the_default_beats_fast_on_the_sample_models_test_batches():
    data, test = (
        [dict(np.load(f)) for f in sorted((SAMPLE / part).glob("*.npz"))]
        for part in ("calib", "test")
    )
    fast, default = (
        on_integers(SAMPLE / "model.onnx", data, effort=effort, placement="auto")
        for effort in ("fast", "balanced")
    )
    assert default.sqnr(test) > fast.sqnr(test) + 1 > 30
    assert default.kernels["QLinearConv"] >= 5
    assert default.path.stat().st_size < default.source.stat().st_size / 3


@pytest.mark.parametrize("effort", ["fast", "balanced", "thorough"])
def test_the_same_batches_in_any_order_give_the_same_bytes(effort):
    data = batches(network(), 10)
    first, second = (on_integers(network(20), order, effort=effort) for order in (data, data[::-1]))
    assert first.path.read_bytes() == second.path.read_bytes()


def test_the_verdict_is_taken_on_batches_that_set_no_range():
    data = batches(network(), 20)
    result = on_integers(network(), data)
    counts = result.report["data"]
    assert (counts["calibration_batches"], counts["evaluation_batches"]) == (16, 4)
    assert counts["evaluation_source"] == "set-aside"
    assert result.report["tensors"]["x"]["batches"] == 16


def test_with_too_little_data_the_report_says_that_it_was_reused():
    result = on_integers(network(), batches(network(), 3))
    assert result.report["data"]["evaluation_source"] == "calibration"
    assert result.report["quality"]["sqnr"] == pytest.approx(result.sqnr(), abs=0.1)


def test_eval_data_takes_the_verdict_and_frees_every_batch_to_calibrate(tmp_path):
    source, data, others = saved(network()), batches(network(), 6), batches(network(), 2, seed=1)
    report = quantcli.quantize(
        source, data, tmp_path / "q.onnx", quantcli.Config(effort="fast"), eval_data=others
    )
    (wanted,), (found,) = run(source, others), run(tmp_path / "q.onnx", others)
    assert report["quality"]["outputs"]["y"]["max_error"] == pytest.approx(
        np.abs(wanted - found).max(), rel=1e-3
    )
    assert report["data"]["calibration_batches"] == 6 and report["speed"]["runs"] >= 3
    assert report["size"]["bytes"] == (tmp_path / "q.onnx").stat().st_size
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "q.onnx",
        "q.report.html",
        "q.report.json",
    ]


def test_saved_statistics_give_the_model_that_the_data_gives(tmp_path):
    source, data = saved(network()), batches(network())
    from_file = on_integers(source, [], calibration=calibrated(source, data, tmp_path))
    assert from_file.path.read_bytes() == on_integers(source, data).path.read_bytes()
    assert "quality" not in from_file.report


def test_without_data_the_default_equalizes_and_says_what_it_skipped(tmp_path):
    source, data = saved(network(40)), batches(network(), 8, t=32)
    result = on_integers(
        source, [], calibration=calibrated(source, data, tmp_path), effort="balanced"
    )
    assert outcomes(result)["equalization"] == "kept" and outcomes(result)["gptq"] == "skipped"
    assert result.sqnr(data) > on_integers(source, data).sqnr() + 10
    assert result.report["tensors"]["c_equalized"]["rescaled_from"] == "c"


def test_statistics_of_another_model_are_refused(tmp_path):
    other = calibrated(saved(network(2)), batches(network()), tmp_path)
    with pytest.raises(quantcli.InputError, match=r"ranges\.qcal: .* another model"):
        on_integers(network(), [], calibration=other)


def test_static_mode_without_any_ranges_names_the_ways_out():
    with pytest.raises(quantcli.InputError, match=r"--data.*--mode dynamic"):
        on_integers(network(), [])


def test_a_step_that_makes_the_outputs_worse_is_undone(monkeypatch):
    data = batches(network(), 10)
    monkeypatch.setattr("quantcli.search.steps.best_range", lambda span, *_: (0, span[1] / 4))
    result = on_integers(network(), data, effort="balanced")
    assert outcomes(result)["clipping"] == "undone"
    without = on_integers(network(), data, effort="balanced", without=["clipping"])
    assert result.path.read_bytes() == without.path.read_bytes()


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_a_matmuls_bias_is_fused_and_placement_all_keeps_plain_qdq(effort):
    data = batches(network(), 8, t=64)
    fused, plain = (
        on_integers(network(), data, effort=effort, placement=p, without=["guard"])
        for p in ("auto", "all")
    )
    assert (fused.kernels["MatMulIntegerToFloat"], fused.kernels["Add"]) == (2, 0)
    assert fused.sqnr() > 30 and fused.layers["up"]["integer_kernel"]
    assert not operators(plain.model)["MatMulInteger"]


def test_samples_stay_under_their_limit_and_the_result_stays_sound():
    result = on_integers(network(), batches(network(), 10), effort="balanced", sample_limit=0.01)
    assert result.sqnr() > 30


def test_a_model_that_measures_slower_is_warned_of(tmp_path, monkeypatch):
    speed = {"speedup": 0.5, "reference_ms": 1, "ms": 2, "runs": 3}
    monkeypatch.setattr("quantcli.pipeline.speed.measure_speed", lambda *_: speed)
    config = quantcli.Config(effort="fast", min_speedup=1)
    report = quantcli.quantize(saved(network()), batches(network()), tmp_path / "q.onnx", config)
    (warning,) = (text for text in report["warnings"] if "2.00x slower than float" in text)
    assert "layers run on integer kernels, and the time goes to" in warning
    assert not any("trade speed" in text for text in report["advice"])
    assert not report["passed"] and report["output"] is None


@pytest.mark.parametrize(
    "settings", [{"effort": "fast"}, {"effort": "balanced"}, {"mode": "dynamic"}]
)
def test_a_vnni_model_is_judged_as_a_vnni_cpu_would_run_it(settings):
    """Large inputs and weights of one sign overflow the 16-bit sums of other x86 CPUs."""
    w = 1 - np.abs(weight(64, 128))
    model = build(TWO_LAYERS, w1=w, bias=(128,), w2=np.ascontiguousarray(w.T))
    data = [{"x": 5 + batch["x"]} for batch in batches(model, 8, t=64)]
    result = on_integers(model, data, target="ort-vnni", placement="auto", **settings)
    assert result.report["quality"]["sqnr"] > 35
    assert "float32" not in result.precisions.values()
    warned = any("no VNNI" in warning for warning in result.report["warnings"])
    assert warned == (result.sqnr() < 30)


def test_gelu_after_an_integer_convolution_stays_one_kernel():
    text = """(float[n,8,6,6] x) => (float[n,8,6,6] y) {
        a = Conv(x, w) b = Div(a, root) c = Erf(b) d = Add(c, one) e = Mul(a, d) y = Mul(e, half)
    }"""
    result = on_integers(build(text, w=(8, 8, 1, 1), root=2**0.5, one=1.0, half=0.5))
    assert (result.kernels["QLinearConv"], result.kernels["Gelu"]) == (1, 1)
    assert result.sqnr() > 30


def test_a_layer_too_wide_for_its_correlations_is_rounded_to_nearest(monkeypatch):
    data, settings = batches(network(), 10), {"effort": "balanced", "without": ["bias-correction"]}
    nearest = on_integers(network(), data, effort="balanced", without=["bias-correction", "gptq"])
    assert on_integers(network(), data, **settings).path.read_bytes() != nearest.path.read_bytes()
    monkeypatch.setattr("quantcli.calibration.hessians._MOST_VALUES", 100)
    assert on_integers(network(), data, **settings).path.read_bytes() == nearest.path.read_bytes()


def test_a_verdict_on_batches_that_the_statistics_saw_says_so(tmp_path):
    source, data = saved(network()), batches(network(), 6)
    file = calibrated(source, data, tmp_path)
    seen, unseen = (
        on_integers(source, d, calibration=file) for d in (data, batches(network(), 6, seed=1))
    )
    assert "--eval-data" in seen.report["data"]["notes"][0]
    assert not unseen.report["data"]["notes"]


def uneven_convolutions():
    """`second` cannot resolve the quiet channels that `first` writes beside a loud one."""
    loud = np.float32([200] + [1] * 7)
    text = """(float[n,8,6,6] x) => (float[n,8,6,6] y) {
        [first] a = Conv(x, w1) b = Relu(a)
        [second] c = Conv(b, w2) d = Relu(c)
        [third] y = Conv(d, w3)
    }"""
    w1, w2 = weight(8, 8, 1, 1) * loud[:, None, None, None], weight(8, 8, 1, 1, seed=1)
    return saved(build(text, w1=w1, w2=w2 / loud[:, None, None], w3=(8, 8, 1, 1)))


def test_saved_statistics_alone_rescue_very_uneven_feature_maps_and_warn(tmp_path):
    fast = on_integers(uneven_convolutions())
    file = calibrated(fast.source, fast.data, tmp_path)
    result = on_integers(fast.source, [], calibration=file, effort="balanced")
    assert result.sqnr() > 25 > 10 > fast.sqnr()
    assert any("--data too" in warning for warning in result.report["warnings"])


def test_compare_finds_where_error_enters_between_integer_convolutions():
    result = on_integers(uneven_convolutions())
    report = quantcli.compare(result.source, result.path, result.data)
    assert report["layer_errors"][0]["name"] == "second"


@pytest.mark.parametrize(("weights", "precision"), [("int4", "int4"), ("int8", "int8-block")])
def test_inspect_counts_a_table_in_blocks_once(weights, precision):
    text = "(int64[n] ids) => (float[n,8] y) {[table] a = Gather(e, ids) [head] y = MatMul(a, w)}"
    result = on_integers(build(text, e=(16, 512), w=(512, 8)), [], weights=weights)
    found = {layer["name"]: layer["precision"] for layer in inspect(result.path)["layers"]}
    assert found == {"table": precision, "head": precision}


@pytest.mark.parametrize(("second_input", "exact"), [("offset", True), ("past_key", False)])
def test_q8_0_rounds_its_input_only_where_a_cache_makes_speed_matter(second_input, exact):
    ports = f"(float[n,64] x, float[1,1,1] {second_input}) => (float[1,n,8] y)"
    model = build(f"{ports} {{a = Add(x, {second_input}) y = MatMul(a, w)}}", w=(64, 8))
    path, zero = (
        on_integers(model, [], weights="q8_0").path,
        {second_input: np.zeros((1, 1, 1), np.float32)},
    )
    x = weight(32, 64)
    stored, found = (run(path, [{"x": rows} | zero])[0] for rows in (np.eye(64, dtype="f"), x))
    assert (sqnr([(x @ stored.reshape(64, 8)).ravel()], [found]) > 100) == exact


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_data_with_no_finite_value_is_refused(effort):
    model = build("(float[n,8] x) => (float[n,8] y) { y = MatMul(x, w) }", w=(8, 8))
    with pytest.raises(quantcli.InputError, match="only NaN or infinity in 'x'"):
        on_integers(model, [{"x": np.full((4, 8), np.nan, np.float32)}], effort=effort)


def test_one_shard_alone_warns_of_the_missing_batches(tmp_path):
    source, data = saved(network()), batches(network(), 6)
    for shard, warns in (("1/2", True), ("1/1", False)):
        quantcli.calibrate(source, data, tmp_path / "a.qcal", quantcli.Config(shard=shard))
        warnings = on_integers(source, [], calibration=tmp_path / "a.qcal").report["warnings"]
        assert any("Is a shard missing?" in text for text in warnings) == warns
