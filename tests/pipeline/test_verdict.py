"""Models on which the SQNR of raw outputs passes the ruined and fails the perfect."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import quantcli
from quantcli.errors import InputError
from quantcli.report import json_view, terminal_view
from tests.graphs import batches, build, on_integers, quantized, saved, weight
from tests.report.documents import valid_report


def compared(model, other, data, **settings):
    config = quantcli.Config(threads=1, **settings)
    report = quantcli.compare(saved(model), saved(other), data, config)
    return valid_report(json_view.render(report))


def with_nms(bias):
    text = """(float[1,3,6,6] x) => (float[found,4] boxes, float[1,3,6,6] features) {
        features = Relu(x) h = Conv(x, w, b) flat = Reshape(h, shape) s = Sigmoid(flat)
        corners, scores = Split<axis=1>(s, parts) rows = Transpose<perm=[0,2,1]>(corners)
        chosen = NonMaxSuppression(rows, scores, most, half, half)
        places = Gather<axis=1>(chosen, two) all = Squeeze(rows, first) boxes = Gather(all, places)
    }"""
    constants = {"shape": [1, 5, -1], "parts": [4, 1], "most": [50], "two": 2, "first": [0]}
    return build(text, w=(5, 3, 1, 1), b=np.float32([0, 0, 0, 0, bias]), half=0.5, **constants)


def test_a_detector_that_lost_every_box_passes_no_gate():
    gates = {"min_sqnr": 30, "min_score": 50, "strict": True}
    report = compared(with_nms(0), with_nms(-50), batches(with_nms(0), 8), **gates)
    assert (report["verdict"], report["task"]["name"], report["task"]["score"]) == (
        "broken",
        "detection",
        0,
    )
    assert [gate["passed"] for gate in report["gates"]] == [False] * 3


def test_an_encoders_mask_hides_no_ruined_decoder_position():
    text = """(int64[n,t] input_ids, int64[n,s] encoder_attention_mask) => (float[n,t,16] y) {
        a = Gather(table, input_ids) y = Mul(a, gain)
    }"""
    gains = np.ones((6, 1), "f"), np.float32([[0], [0], [0], [0], [1], [1]])
    model, other = (build(text, table=(16, 16), gain=gain) for gain in gains)
    mask = np.tile(np.arange(6) >= 4, (4, 1)).astype(np.int64)
    data = [b | {"encoder_attention_mask": mask} for b in batches(model, t=6, s=6)]
    report = compared(model, other, data, min_sqnr=30)
    assert report["quality"]["sqnr"] < 5 and not report["passed"]


def classifier(noise, offset, output="logits"):
    w = weight(16, 10) + noise * weight(16, 10, seed=1)
    text = f"(float[n,16] x) => (float[n,10] {output}) {{ a = MatMul(x, w) {output} = Add(a, b) }}"
    return build(text, w=w, b=np.full(10, offset, "f"))


@pytest.mark.parametrize("output", ["logits", "y"])
def test_an_offset_to_every_logit_hides_nothing(output):
    model, other = classifier(0, 100, output), classifier(1, 100, output)
    report = compared(model, other, batches(model, 8, n=16))
    assert report["quality"]["sqnr"] > 35 and report["verdict"] == "broken"
    assert any("far from the float model" in warning for warning in report["warnings"])


def text_model(folder):
    """One token in four is so loud that a range over the whole batch leaves the others nothing."""
    words = {
        word: number for number, word in enumerate(["?", "the", "a", "of", "to", "and", "in", "is"])
    }
    model = {"type": "WordLevel", "vocab": words, "unk_token": "?"}
    settings = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(settings))
    table = weight(8, 32)
    table[1] *= 3000
    text = """(int64[n,t] input_ids, int64[n,t] attention_mask) => (float[n,t,8] logits) {
        e = Gather(table, input_ids) [loud] h = MatMul(e, w) r = LayerNormalization(h, gain)
        logits = MatMul(r, head)
    }"""
    onnx.save(
        build(text, table=table, w=(32, 32), gain=np.ones(32, "f"), head=(32, 8)),
        folder / "model.onnx",
    )
    return folder / "model.onnx"


def test_a_text_model_with_no_data_is_probed_guarded_and_never_called_good(tmp_path):
    model = text_model(tmp_path)
    ruined, guarded = (quantized(model, [], mode="dynamic", effort=e) for e in ("fast", "balanced"))
    assert ruined.report["verdict"] == "broken"
    assert guarded.precisions["loud"] != "int8-dynamic" and guarded.report["task"]["score"] > 95
    assert guarded.report["verdict"] == "unverified"
    assert any("built-in sentences" in warning for warning in guarded.report["warnings"])


@pytest.mark.parametrize("settings", [{"mode": "dynamic"}, {"random": 40}])
def test_no_data_or_random_data_is_unverified_and_not_strict(settings):
    report = quantized(classifier(0, 0), [], strict=True, **settings).report
    assert (report["verdict"], report["task"]["score"], report["passed"]) == (
        "unverified",
        None,
        False,
    )
    assert any("unverified" in warning for warning in report["warnings"])


def yolo(noise):
    """Each image has one confident box. The other anchors' scores are tiny, and nearly tie."""
    head = np.zeros((1, 6, 48), "f")
    head[0, :4], head[0, 4, 0] = 20, 0.9
    head[0, :, 1:] += noise * np.abs(weight(6, 47))
    text = """(float[1,3,8,8] x) => (float[1,6,48] y) {
        m = ReduceMean<keepdims=0>(x) a = Abs(m) s = Mul(a, k) y = Add(head, s)
    }"""
    return build(text, head=head, k=1e-3)


def test_min_agreement_on_a_detector_gates_on_its_boxes():
    report = compared(yolo(0), yolo(0.01), batches(yolo(0), 20), min_agreement=99)
    assert report["quality"]["agreement"] is None and report["passed"]
    assert (report["verdict"], report["task"]["score"]) == ("good", 100)
    assert "boxes matched" in terminal_view.render(report).split("Gate")[1]


def test_the_verdict_takes_a_quarter_of_little_data_and_says_how_much_more_it_needs():
    result = quantized(classifier(0, 0), batches(classifier(0, 0), 80, n=1))
    task = result.report["task"]
    assert task["samples"] == 20 and task["low"] < 85
    assert any(f"about {task['samples_needed']}" in line for line in result.report["advice"])
    assert terminal_view.render(result.report).startswith(result.report["verdict"].capitalize())


def test_an_embedding_model_has_a_cosine_and_no_top_1():
    model = build(
        "(float[n,t,32] x) => (float[n,t,32] embeds) { embeds = MatMul(x, w) }",
        w=(32, 32),
    )
    result = on_integers(model, batches(model, 40))
    assert (result.report["verdict"], result.report["task"]["name"]) == ("good", "embedding")
    assert result.report["quality"]["agreement"] is None
    assert "top-1" not in terminal_view.render(result.report)


CONVOLUTIONS = "a = Conv(x, w1) r = Relu(a) c = Conv(r, w2) s = Relu(c) scores = Conv(s, w3)"
KERNELS = {"w1": (32, 3, 1, 1), "w2": (32, 32, 1, 1), "w3": (8, 32, 1, 1)}


def test_an_argmax_at_the_end_changes_no_choice():
    endings = [
        ("float[1,8,16,16] logits", "logits = Identity(scores)"),
        ("int64[1,16,16] y", "y = ArgMax<axis=1, keepdims=0>(scores)"),
    ]
    models = [
        build(f"(float[1,3,16,16] x) => ({port}) {{{CONVOLUTIONS} {last}}}", **KERNELS)
        for port, last in endings
    ]
    plain, chosen = (quantized(model, batches(model, 16), placement="all") for model in models)
    assert list(plain.precisions.values()) == list(chosen.precisions.values())
    assert chosen.report["task"]["name"] == "segmentation"
    assert chosen.report["task"]["score"] == pytest.approx(plain.report["task"]["score"], abs=0.5)


def test_sorted_rows_that_swap_places_are_no_error():
    text = """(float[1,64,16] x) => (float[1,24,8] y) {
        rows = MatMul(x, w) key = ReduceMean<axes=[2], keepdims=0>(rows) best, at = TopK(key, k)
        first = Squeeze(at, zero) y = Gather<axis=1>(rows, first)
    }"""
    model = build(text, w=(16, 8), k=[24], zero=[0])
    report = quantized(model, batches(model, 40), placement="all").report
    assert report["quality"]["sqnr"] < 20 and report["verdict"] == "good"
    assert report["layers"][0]["precision"] == "int8"


def test_a_random_operator_gets_the_same_draws_and_the_written_model_stays_random():
    text = "(float[n,16] x) => (float[n,16] y) { a=MatMul(x, w) z=RandomNormalLike(a) y=Add(a, z) }"
    result = quantized(build(text, w=(16, 16)), batches(build(text, w=(16, 16)), 20))
    assert result.report["quality"]["sqnr"] > 35
    (node,) = (node for node in result.model.graph.node if node.op_type == "RandomNormalLike")
    assert not node.attribute


def test_a_metric_steers_the_search_with_no_gate(tmp_path):
    file = tmp_path / "score.py"
    file.write_text(
        "def close(x, wanted, found):\n    return (abs(wanted['y'] - found['y']) < 0.03).mean()"
    )
    model = build(
        "(float[n,16] x) => (float[n,16] y) { a = MatMul(x, w) y = MatMul(a, v) }",
        w=(16, 16),
        v=(16, 16),
    )
    data = batches(model, 24, n=16)
    plain, steered = (
        quantized(model, data, placement="all", **s) for s in ({}, {"metric": f"{file}:close"})
    )
    assert steered.sqnr() > plain.sqnr() + 1


@pytest.mark.parametrize("count", [0, 2])
def test_samples_are_shown_only_when_asked_for_and_only_in_the_html(tmp_path, count):
    paths = [tmp_path / "r.html", tmp_path / "r.json"]
    compared(yolo(0), yolo(3), batches(yolo(0), 5), show_samples=count, report=paths)
    assert [path.read_text().count("data:image/jpeg") for path in paths] == [2 * count, 0]


def test_a_rewrite_that_changes_the_results_is_caught_before_quantizing(monkeypatch):
    def wrong(model):
        weight = model.graph.initializers["w"]
        weight.const_value = ir.tensor(weight.const_value.numpy() * 2)

    monkeypatch.setattr("quantcli.graph.prepare.fold_scalings", wrong)
    with pytest.raises(InputError, match=r"changed the output 'logits' .*--without folding"):
        quantized(classifier(0, 0))


def test_eval_data_that_also_calibrated_is_no_evidence(tmp_path):
    model = classifier(0, 0, "y")
    data = batches(model, 8, n=8)
    shuffled = [{"x": batch["x"][::-1].copy()} for batch in data]
    config = quantcli.Config(effort="fast", threads=1)
    seen, unseen = (
        quantcli.quantize(saved(model), data, tmp_path / "q.onnx", config, eval_data=judged)
        for judged in (shuffled, batches(model, 8, seed=1, n=8))
    )
    assert (seen["verdict"], unseen["verdict"]) == ("unverified", "good")


def test_a_head_that_is_joined_to_the_classes_is_judged_though_it_never_wins():
    text = """(float[n,16] x) => (float[n,13] logits) {
        a = MatMul(x, w) b = MatMul(x, v) c = Add(b, low) logits = Concat<axis=1>(a, c)
    }"""
    low = -3 * np.linalg.norm(weight(16, 10)[:, 0])
    model, other = (build(text, w=(16, 10), v=weight(16, 3) * gain, low=low) for gain in (1, 0))
    report = compared(model, other, batches(model, 4, n=32))
    assert report["task"]["score"] > 98 and report["verdict"] == "broken"


def test_one_big_batch_is_split_into_its_samples():
    model = classifier(0, 0, "y")
    report = quantized(model, batches(model, 1, n=400), effort="fast").report
    assert (report["verdict"], report["task"]["samples"]) == ("good", 100)
    assert "left_out" not in report["task"]


def test_the_search_protects_a_second_head():
    """The first head is easy. The second reads channels that a loud one leaves no steps for."""
    text = """(float[n,32] x) => (float[n,4] logits, float[n,8] extra) {
        [easy] logits = MatMul(x, w) loud = Mul(x, gains) [weak] extra = MatMul(loud, v)
    }"""
    gains = np.float32([300] + [1] * 31)
    model = build(text, w=(32, 4), gains=gains, v=weight(32, 8) / gains[:, None])
    settings = {"placement": "all", "without": ["equalization", "folding", "clipping"]}
    data = batches(model, 24, n=16)
    fast, searched = (quantized(model, data, effort=e, **settings) for e in ("fast", "balanced"))
    before, after = (result.report["task"]["parts"][-1] for result in (fast, searched))
    assert (before["output"], before["verdict"]) == ("extra", "broken")
    assert (after["output"], after["verdict"]) == ("extra", "good")


def test_a_few_easy_samples_do_not_pass_a_model_that_the_search_saw_fail(tmp_path):
    w = weight(64, 1) + 0.03 * weight(64, 10, seed=1)  # classes so alike that rounding swaps them
    model = build("(float[n,64] x) => (float[n,10] logits) { logits = MatMul(x, w) }", w=w)
    pool = batches(model, 1, seed=9, n=4000)[0]["x"]
    ranked = np.sort(pool @ w)
    easy = {"x": pool[np.argsort(ranked[:, -1] - ranked[:, -2])[-24:]]}
    np.savez(tmp_path / "easy.npz", **easy)
    settings = {"placement": "all", "without": ["guard"], "eval_data": tmp_path / "easy.npz"}
    result = quantized(model, batches(model, 16, n=32), **settings)
    assert (result.report["verdict"], result.report["task"]["score"]) == ("unverified", 100)
    assert "calibration samples point to" in result.report["task"]["caveats"][0]

    written = onnx.load(result.path)
    assert compared(model, written, [easy])["verdict"] == "good"
    assert compared(model, written, [{"x": pool}])["verdict"] != "good"
