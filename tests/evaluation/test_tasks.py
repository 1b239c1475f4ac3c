"""Each task's measure against a hand-worked number, and what its loss ignores."""

import numpy as np
import pytest
from scipy.signal import stft

from quantcli.errors import InputError
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.scores import Scores
from quantcli.evaluation.tasks.audio import Audio
from quantcli.evaluation.tasks.classification import Classification
from quantcli.evaluation.tasks.ctc import Ctc, edit_distance
from quantcli.evaluation.tasks.embedding import Embedding
from quantcli.evaluation.tasks.ranking import Ranking
from quantcli.evaluation.tasks.segmentation import Segmentation
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.evaluation.verdict import Doubts, judged
from tests.evaluation.answers import criteria_for

RNG = np.random.default_rng(0)
IMAGE = {"x": np.zeros((1, 3, 8, 8), np.float32)}


def recognised(outputs, batch=IMAGE, **options):
    return criteria_for(batch, outputs, **options).task


def compared(task, *pairs, batch=None):
    """Each pair is one batch: two dictionaries of outputs, or two values of the task's output."""
    scores = Scores(Criteria(task))
    for pair in pairs:
        wanted, found = (
            o if isinstance(o, dict) else {task.outputs[0]: np.float32(o)} for o in pair
        )
        rows = len(next(iter(wanted.values())))
        scores.add(scores.criteria.run(batch or {"x": np.zeros((rows, 3, 8, 8))}, wanted, found))
    return scores


def score_of(scores):
    rate = scores.parts()[0][1].rate
    return rate and rate.score


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def yolo(*boxes, anchors=50):
    """Each box is a centre, a size and two classes' scores."""
    head = np.zeros((1, 6, anchors), np.float32)
    head[0, :4] = 3
    head[0, :, : len(boxes)] = np.reshape(boxes, (-1, 6)).T
    return head


def spoken(text):
    return np.float32(20 * np.eye(8))[["_abcdefg".index(c) for c in text]][None]


TEXT = {"input_ids": np.ones((2, 5), np.int64)}
DETR = {"logits": 9 * np.eye(4, dtype="f")[[[0, 3, 3]]], "pred_boxes": np.full((1, 3, 4), 0.3, "f")}


@pytest.mark.parametrize(
    ("name", "outputs", "options"),
    [
        ("classification", {"logits": normal(1, 10)}, {}),
        ("classification", {"y": np.full((1, 4), 0.25, "f")}, {"last": "Softmax"}),
        ("classification", {"logits": normal(2, 5, 9)}, {"batch": TEXT}),
        ("embedding", {"last_hidden_state": normal(2, 5, 16)}, {"batch": TEXT}),
        ("embedding", {"y": np.full((1, 16), 0.25, "f")}, {}),
        ("ranking", {"logits": normal(2, 1)}, {"batch": TEXT}),
        ("detection", {"y": yolo()}, {}),
        ("detection", {"y": yolo().swapaxes(1, 2)}, {}),
        ("detection", DETR, {}),
        ("detection", {"boxes": normal(3, 4), "scores": np.float32([0.9, 0.5, 0.1])}, {}),
        ("segmentation", {"logits": normal(1, 5, 8, 8)}, {}),
        ("segmentation", {"y": np.float32(normal(1, 1, 8, 8) > 0)}, {"last": "Sigmoid"}),
        ("ctc", {"y": spoken("_a__b_")}, {}),
        ("audio", {"waveform": normal(1, 4000)}, {}),
        ("tensor", {"y": normal(1, 10)}, {}),
        ("tensor", {"y": normal(1, 3, 8, 8)}, {}),
        ("multi-label", {"probs": RNG.random((1, 10), "f")}, {"last": "Sigmoid"}),
        ("tensor", {"gains": RNG.random((1, 40), "f")}, {"last": "Sigmoid"}),
        ("tensor", {"alpha": RNG.random((1, 1, 8, 8), "f")}, {"last": "Sigmoid"}),
        ("embedding", {"y": normal(1, 10)}, {"task": "embedding"}),
        ("tensor", {"logits": normal(1, 10)}, {"task": "tensor"}),
    ],
)
def test_recognition(name, outputs, options):
    task = recognised(outputs, **options)
    assert task.name == name
    comparison = compared(task, (outputs, outputs), batch=options.get("batch", IMAGE))
    assert (comparison.loss() or 0) < 1e-12
    assert score_of(comparison) in (None, pytest.approx(100))


def test_a_config_beside_the_model_settles_the_task(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["ViTForImageClassification"]}')
    assert recognised({"y": normal(1, 10)}, folder=tmp_path).name == "classification"


def test_a_task_that_no_output_fits_is_refused():
    with pytest.raises(InputError, match=r"--task detection: .*y \[1, 10\]"):
        recognised({"y": normal(1, 10)}, task="detection")


def test_classification_counts_changed_answers_and_ignores_an_offset():
    task, wanted = Classification(("y",), ""), np.float32([[2, 1], [2, 1], [0, 3], [5, 1]])
    assert score_of(compared(task, (wanted, [[2, 1], [1, 2], [0, 3], [np.nan, 1]]))) == 50
    assert compared(task, (wanted, wanted + 100)).loss() == pytest.approx(0, abs=1e-9)


def test_few_samples_predict_the_agreement_of_many():
    task, wanted = Classification(("y",), ""), 3 * normal(20_000, 10)
    found = wanted + normal(20_000, 10) / 20
    many = 100 * np.mean(wanted.argmax(1) == found.argmax(1))
    few = compared(task, (wanted[:60], found[:60])).main.scored
    assert 100 - task.expected_score(few) == pytest.approx(100 - many, rel=0.5)


def test_embeddings_are_pooled_over_real_tokens():
    batch = {"attention_mask": np.array([[1, 1, 0]])}
    pair = [[[1, 0], [1, 0], [9, 9]]], [[[1, 0], [0, 1], [-9, 9]]]
    scores = compared(Embedding(("y",), ""), pair, batch=batch)
    assert score_of(scores) == pytest.approx(100 / np.sqrt(2))


def test_a_high_cosine_that_loses_its_neighbours_is_not_good():
    pair = 50 + normal(80, 16), 50 + normal(80, 16)
    ruling = judged(compared(Embedding(("y",), ""), pair), Doubts())
    assert ruling.task["score"] > 99.9 and ruling.verdict == "degraded"
    assert "neighbours" in ruling.task["parts"][ruling.task["decided_by"]]["measure"]


def test_ranking_counts_pairs_across_batches():
    task = Ranking(("y",), "")
    assert score_of(compared(task, ([1, 2], [1, 3]), ([3, 4], [2, 4]))) == pytest.approx(500 / 6)
    assert compared(task, ([1, 2], [8, 9])).loss() == 0


def test_boxes_are_matched_after_nms_in_any_order():
    a, twin, b = [10, 10, 8, 8, 0.9, 0], [11, 10, 8, 8, 0.8, 0], [40, 40, 8, 8, 0, 0.7]
    task = recognised({"y": yolo(a)})
    swapped = compared(task, (yolo(a, twin, b), yolo(b, twin, a)))
    assert (score_of(swapped), swapped.loss()) == (100, 0)
    moved = compared(
        task, (yolo(a, twin, b), yolo(a, [46, 40, 8, 8, 0, 0.7], [70, 70, 8, 8, 0.6, 0]))
    )
    assert score_of(moved) == pytest.approx(100 * 2 / 5)
    assert list(task.details(moved.main.scored).values()) == [2, 1, 2]


def test_a_box_that_wavers_about_the_threshold_is_kept_and_empty_anchors_weigh_nothing():
    task, wanted = recognised({"y": yolo()}), yolo([10, 10, 8, 8, 0.26, 0])
    assert score_of(compared(task, (wanted, yolo([10, 10, 8, 8, 0.24, 0])))) == 100
    noisy = wanted.copy()
    noisy[0, :, 1:] += 0.05
    assert compared(task, (wanted, noisy)).loss() == 0


def test_a_tie_between_classes_adds_little_loss_and_a_sure_class_that_changes_much():
    def loss(first, second):
        pair = (yolo([10, 10, 8, 8, *scores]) for scores in ((first, second), (second, first)))
        return compared(recognised({"y": yolo()}), tuple(pair)).loss()

    assert loss(0.41, 0.4) == 0
    assert loss(0.9, 0.05) == pytest.approx(0.4**2 / 0.9**2)


def test_iou_is_over_the_whole_set():
    def image(*pixels):
        return {"y": np.array([[pixels]])}

    pairs = (image(0, 0, 1, 1), image(0, 1, 1, 1)), (image(0, 0, 0, 1), image(0, 0, 0, 1))
    scores = compared(Segmentation(("y",), "", None), *pairs)
    assert score_of(scores) == pytest.approx(100 * (4 / 5 + 3 / 4) / 2)


def test_ctc_gives_the_corpus_error_rate_of_the_collapsed_text():
    task = Ctc(("y",), "", vocabulary=dict(enumerate("_abcdefg")))
    comparison = compared(
        task, (spoken("aa_ab_"), spoken("a__a_b")), (spoken("_cde_f"), spoken("c_e_ff"))
    )
    assert score_of(comparison) == pytest.approx(100 * 6 / 7)
    assert list(task.against(comparison.main.scored, ["AAB", "cdgf"]).values()) == pytest.approx(
        [100 / 7, 200 / 7]
    )


@pytest.mark.parametrize(
    ("a", "b", "edits"), [("kitten", "sitting", 3), ("", "abc", 3), ("ab", "", 2)]
)
def test_edit_distance(a, b, edits):
    assert edit_distance(a, b) == edits


def test_audio_is_judged_by_its_spectra_whatever_its_phase_or_length():
    task, wave = Audio(("y",), ""), np.repeat(normal(1, 2000), 4, 1)
    other = wave + normal(1, 8000) / 10
    wanted, found = (
        np.abs(stft(w, nperseg=1024, noverlap=768, boundary=None, padded=False)[2])
        for w in (wave, other)
    )
    distance = np.linalg.norm(wanted - found) / np.linalg.norm(wanted)
    assert score_of(compared(task, (wave, other))) == pytest.approx(100 * (1 - distance), abs=0.01)
    assert score_of(compared(task, (wave, -wave))) == pytest.approx(100)
    assert score_of(compared(task, (wave, np.pad(wave, [(0, 0), (0, 256)])))) > 90


def test_an_offset_does_not_flatter_a_tensor():
    wanted, noise = normal(50, 40), normal(50, 40) / 2
    comparison = compared(Tensor(), ({"y": wanted + 100}, {"y": wanted + 100 + noise}))
    assert score_of(comparison) == pytest.approx(50, abs=2)


def test_a_ruined_output_beside_the_tasks_is_not_good():
    logits = normal(50, 4)
    pair = ({"y": logits, "extra": normal(50, 8)} for _ in range(2))
    ruling = judged(compared(Classification(("y",), ""), tuple(pair)), Doubts())
    assert (ruling.verdict, ruling.task["score"]) == ("broken", 100)
    assert ruling.task["parts"][ruling.task["decided_by"]]["output"] == "extra"


def test_the_search_expects_no_error_from_equal_outputs_with_overlapping_boxes():
    """A weak box on top of a strong one must be compared with itself, not with the strong one."""
    queries = {
        **DETR,
        "logits": np.log(np.float32([[[97, 1, 1, 1], [50, 1, 1, 48], [1, 1, 1, 97]]])),
    }
    chain = {
        "y": yolo([50, 50, 20, 20, 0.9, 0], [55, 50, 20, 20, 0.8, 0], [60, 50, 20, 20, 0.3, 0])
    }
    for outputs in (queries, chain):
        task = recognised(outputs)
        assert task.expected_score(compared(task, (outputs, outputs)).main.scored) == 100
    fainter = {**queries, "logits": queries["logits"] - 12}
    task = recognised(queries)
    assert task.expected_score(compared(task, (queries, fainter)).main.scored) < 50
