"""The parts' measures against hand-worked numbers, and which reading an output gets."""

import json

import numpy as np
import pytest
from scipy.special import logit

from quantcli.config import Config
from quantcli.evaluation.gates import check_gates
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.tagging import Tagging
from tests.evaluation import layouts
from tests.evaluation.answers import criteria_for, evaluated

RNG = np.random.default_rng(0)


def judge(inputs, wanted, found, show=0, **options):
    wanted, found = ({k: np.float32(a) for k, a in side.items()} for side in (wanted, found))
    return evaluated(criteria_for(inputs, wanted, **options), [inputs], [wanted], [found], show)


def score(evaluation, words):
    return next(p["score"] for p in evaluation.measured.task["parts"] if words in p["measure"])


def rows(count):
    return {"x": RNG.normal(size=(count, 2))}


def tokens(count, length):
    return {"input_ids": np.arange(count * length).reshape(count, length)}


def marked(view):
    return [(view.text[mark.start : mark.end], mark.label, mark.differs) for mark in view.marks]


@pytest.mark.parametrize(
    ("tags", "entities"),
    [
        ("B-A I-A O I-A B-A I-Z", [(0, 1), (3, 3), (4, 4), (5, 5)]),
        ("B-A E-A I-A S-A O O", [(0, 1), (2, 2), (3, 3)]),
        ("A A Z O A O", [(0, 1), (2, 2), (4, 4)]),
    ],
)
def test_entities_in_each_scheme(tags, entities):
    names = sorted(set(tags.split()))
    task = Tagging(("y",), "", outside=names.index("O"), names=dict(enumerate(names)))
    found = task.entities(np.array([names.index(tag) for tag in tags.split()]))
    assert sorted(entity[:2] for entity in found) == entities


def test_an_entity_is_kept_only_whole_and_is_shown_in_its_text(tmp_path):
    (tmp_path / "config.json").write_text('{"id2label": {"0": "O", "1": "B-PER", "2": "I-PER"}}')
    words = ["Ada", "Love", "##lace", "met", "Charles", "##s"]
    (tmp_path / "vocab.json").write_text(json.dumps({w: k for k, w in enumerate(words)}))
    wanted, found = ({"logits": np.eye(3)[[t]]} for t in ([1, 2, 2, 0, 1], [1, 2, 0, 0, 1]))
    evaluation = judge(tokens(1, 5), wanted, found, show=1, folder=tmp_path)
    assert evaluation.measured.task["score"] == 50
    (shown,) = evaluation.shown
    assert marked(shown.wanted) == [("Ada Lovelace", "PER", True), ("Charles", "PER", False)]
    assert marked(shown.found)[0] == ("Ada Love", "PER", True)


def test_an_answer_is_its_start_and_end_and_no_answer_earns_nothing():
    def spans(*pairs):
        starts, ends = zip(*pairs, strict=True)
        return {"start_logits": np.eye(8)[list(starts)], "end_logits": np.eye(8)[list(ends)]}

    wanted = spans((1, 2), (3, 5), (0, 0), (0, 0), (0, 0))
    found = spans((1, 2), (3, 6), (0, 0), (0, 0), (2, 2))
    evaluation = judge(tokens(5, 8), wanted, found, show=1)
    assert evaluation.measured.task["score"] == pytest.approx(100 / 3)
    assert marked(evaluation.shown[0].found) == [("11 12 13 14", "answer", True)]


def test_labels_that_are_off_earn_nothing_and_one_that_wavers_is_kept():
    wanted = logit([[0.9, 0.9, 0.51, 0.1] + [0.01] * 50])
    found = logit([[0.9, 0.1, 0.49, 0.9] + [0.01] * 50])
    task = judge(rows(1), {"y": wanted}, {"y": found}, task="multi-label").measured.task
    assert task["score"] == pytest.approx(100 * (1 - 2 / 5))


def test_two_readings_are_both_judged_unless_the_user_settles_it():
    model = layouts.tagger_of_logits(RNG)
    fallen = {"logits": model.outputs["logits"] - 20}
    both = judge(model.inputs, model.outputs, fallen).measured
    assert both.verdict == "broken" and "several labels" in both.task["caveats"][0]
    settled = judge(model.inputs, model.outputs, fallen, task="classification").measured
    assert (settled.verdict, settled.task["caveats"]) == ("good", [])


def test_a_constant_answer_earns_nothing_from_a_common_class():
    wanted = np.eye(2)[(np.arange(1000) < 15).astype(int)]
    constant = judge(rows(1000), {"logits": wanted}, {"logits": np.eye(2)[[0] * 1000]}).measured
    assert (constant.task["score"], constant.verdict) == (pytest.approx(98.5), "broken")


@pytest.mark.parametrize("task", ["classification", "multi-label"])
def test_a_rare_class_that_is_lost_whole_is_not_good(task):
    classes = np.where(np.arange(1000) < 15, 4, np.arange(1000) % 4)
    wanted = 10 * np.eye(5)[classes] - 5
    measured = judge(
        rows(1000), {"y": wanted}, {"y": wanted - [0, 0, 0, 0, 20]}, task=task
    ).measured
    assert measured.task["score"] > 98 and measured.verdict == "degraded"


def test_flattened_probabilities_are_not_good():
    wanted = 0.02 + 0.9 * np.eye(5)[np.arange(40) % 5]
    evaluation = judge(rows(40), {"y": wanted}, {"y": 0.18 + wanted / 10}, last="Softmax")
    assert score(evaluation, "probability") == pytest.approx(100 * (1 - 0.92 + 0.272), abs=1e-3)
    assert evaluation.measured.verdict == "degraded"


def test_with_one_class_in_the_data_its_lead_must_be_followed():
    wanted = RNG.normal([5, -4], 1, (100, 2))
    flat = judge(rows(100), {"logits": wanted}, {"logits": 0 * wanted + [5, -4]}).measured
    assert (flat.verdict, flat.task.get("sure")) == ("unverified", None)
    assert (
        judge(rows(100), {"logits": wanted}, {"logits": 1.01 * wanted}).measured.verdict == "good"
    )


def one_box(extras, size=(10, 10)):
    head = np.zeros((1, 5 + len(extras), 40))
    head[0, :, 0] = [16, 16, *size, 0.9, *extras]
    return {"y": head}


PICTURE = {"x": np.zeros((1, 3, 32, 32), np.float32)}
ONE_CLASS = {"names": "{0: 'a'}"}


def test_keypoint_similarity():
    """A move of a tenth of the box's side is one standard deviation. Hidden points do not count."""
    wanted = one_box([5, 5, 1, 9, 9, 1, 3, 3, 1, 7, 7, 0])
    found = one_box([5, 5, 1, 10, 9, 1, 3, 3, 0, 30, 30, 0])
    metadata = ONE_CLASS | {"task": "pose", "kpt_shape": "[4, 3]"}
    evaluation = judge(PICTURE, wanted, found, metadata=metadata)
    assert score(evaluation, "OKS") == pytest.approx(100 * (1 + np.exp(-0.5) + 0) / 3)


@pytest.mark.parametrize(("turn", "iou"), [(np.pi / 2, 25 / 175), (np.pi, 1)])
def test_the_iou_of_rotated_boxes(turn, iou):
    wanted, found = (one_box([angle], size=(20, 5)) for angle in (-0.3, turn - 0.3))
    evaluation = judge(PICTURE, wanted, found, metadata=ONE_CLASS | {"task": "obb"})
    assert score(evaluation, "rotated") == pytest.approx(100 * iou, abs=0.5)


def test_a_mask_is_judged_inside_its_box():
    maps = -np.ones((1, 2, 32, 32))
    maps[0, 0, :, :16] = 1
    maps[0, 1, :16, :16] = 1
    maps[0, 1, :, 25:] = 1  # beyond the box
    wanted, found = (one_box(mix) | {"maps": maps} for mix in ([1, 0], [0, 1]))
    evaluation = judge(PICTURE, wanted, found, metadata=ONE_CLASS | {"task": "segment"})
    assert score(evaluation, "masks") == pytest.approx(50)


def test_psnr_and_ssim_of_a_brighter_picture():
    wanted = RNG.uniform(0, 255, (1, 3, 7, 7))
    found = wanted + 25.5
    details = judge(PICTURE, {"image": wanted}, {"image": found}).measured.task["details"]
    before, after = (side.mean((2, 3)) for side in (wanted, found))
    ssim = (2 * before * after + 2.55**2) / (before**2 + after**2 + 2.55**2)
    assert details == pytest.approx({"PSNR, dB": 20, "SSIM": ssim.mean()}, rel=1e-4)


def test_a_denoiser_that_does_nothing_is_not_good():
    clean = layouts.pictures(RNG)
    noisy = clean + RNG.normal(0, 0.005, clean.shape)
    measured = judge({"x": noisy}, {"y": clean}, {"y": noisy}).measured
    assert measured.task["score"] > 97 and measured.verdict == "degraded"


def test_the_best_constant_answer_is_broken_however_little_varies():
    wanted = layouts.mostly_a_pattern(RNG).outputs["y"]
    measured = judge(rows(len(wanted)), {"y": wanted}, {"y": 0 * wanted + wanted.mean(0)}).measured
    assert (measured.task["score"], measured.verdict) == (pytest.approx(75, abs=0.01), "broken")


def test_a_task_that_misses_damage_does_not_cover_its_output():
    model = layouts.classifier_beside_a_box(RNG)
    assert criteria_for(model.inputs, model.outputs).unread == (Claim("logits"),)
    assert not criteria_for(model.inputs, {"logits": model.outputs["logits"][:, 4:]}).unread


def test_only_the_channels_that_a_cosine_misses_are_judged_numerically():
    wanted = RNG.normal(size=(40, 34)) * ([1] * 32 + [1e-3] * 2)
    lost = judge(rows(40), {"embeds": wanted}, {"embeds": wanted * (np.arange(34) < 32)}).measured
    assert (lost.verdict, lost.task["parts"][lost.task["decided_by"]]["channels"]) == (
        "broken",
        [32, 33],
    )


def test_small_lesions_are_missed_even_in_a_map_that_nothing_names():
    scan = np.float32(RNG.random((8, 1, 16, 16, 16)))
    wanted = np.concatenate([0 * scan, 100 * (scan - 0.99)], 1)
    found = wanted - np.float32([0, 0.9]).reshape(2, 1, 1, 1)
    measured = judge({"x": scan}, {"output": wanted}, {"output": found}).measured
    assert measured.task["name"] == "tensor" and measured.task["score"] > 95
    assert measured.verdict == "degraded"


def test_a_lost_cache_is_not_good():
    wanted = {"logits": layouts.peaked(RNG, 5, 40), "present.0.key": RNG.normal(size=(40, 2, 3, 4))}
    verdicts = [
        judge(
            rows(40), wanted, wanted | {"present.0.key": gain * wanted["present.0.key"]}
        ).measured.verdict
        for gain in (1.1, 0)
    ]
    assert verdicts == ["good", "degraded"]


def test_every_class_of_a_top_k_counts():
    wanted = {"best": np.argsort(RNG.random((40, 50)))[:, :5]}
    found = {"best": wanted["best"] + [0, 0, 50, 50, 50]}
    inputs = rows(40)
    evaluation = evaluated(criteria_for(inputs, wanted, "TopK"), [inputs], [wanted], [found])
    assert (evaluation.measured.task["score"], score(evaluation, "listed")) == (
        100,
        pytest.approx(40),
    )


def test_min_score_is_missed_when_another_part_is_broken():
    model = layouts.two_classifiers(RNG)
    found = model.outputs | {"b": model.outputs["b"][::-1]}
    measured = judge(model.inputs, model.outputs, found, last="Softmax").measured
    (gate,) = check_gates(Config(min_score=99), measured)
    assert (gate["value"], gate["passed"]) == (100, False) and "'b'" in gate["detail"]


def test_a_voice_of_another_length_is_scored_and_not_listed_as_uncompared():
    wave = np.repeat(RNG.normal(size=(4, 1000)), 4, 1)
    measured = judge(rows(4), {"audio": wave}, {"audio": np.pad(wave, [(0, 0), (0, 9)])}).measured
    assert (measured.verdict, measured.quality["not_compared"]) == ("good", {})
