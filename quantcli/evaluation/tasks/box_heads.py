"""Turn a detector's outputs into boxes: rows of x0, y0, x1, y1, score and class."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import is_distribution, softmax

_BOXES, _SCORES, _CLASSES = (re.compile(p, re.I) for p in ("box", "score|conf", "class|label"))


@dataclass(frozen=True)
class Head:
    outputs: tuple[str, ...]
    description: str
    decode: Callable[[Sequence[Array]], list[Array]]  # from `outputs`, each image's candidates
    threshold: float = 0.25  # the score at which a candidate becomes a detection
    needs_nms: bool = False


def find_head(evidence: Evidence) -> Head | None:
    arrays = dict(evidence.arrays())
    finders = (_finished_rows, _yolo, _queries, _finished_lists)
    heads = (find(evidence, name, array) for find in finders for name, array in arrays.items())
    return next(filter(None, heads), None)


def _finished_rows(evidence: Evidence, name: str, array: Array) -> Head | None:
    """[images, boxes, 6] from an end-to-end YOLO, or [boxes, 7] with the image's number first."""
    selects = {"TopK", "NonMaxSuppression"} & evidence.ending(name)
    if array.ndim not in (2, 3) or array.shape[-1] not in (6, 7):
        return None
    order = [0, 1, 2, 3, 4, 5] if array.shape[-1] == 6 else [1, 2, 3, 4, 6, 5]
    rows = evidence.rows(name)[:, order]
    if not (selects or evidence.describes("detect") or evidence.forced) or (rows[:, 5] % 1).any():
        return None

    def decode(outputs: Sequence[Array]) -> list[Array]:
        return [image[:, order] for image in _by_image(outputs[0])]

    return Head((name,), "it gives finished boxes", decode) if _is_unit(rows[:, 4]) else None


def _yolo(evidence: Evidence, name: str, array: Array) -> Head | None:
    """[images, 4 + classes, anchors]; before v8, [images, anchors, 4 + objectness + classes]."""
    if array.ndim != 3 or min(array.shape[1:]) < 5 or not array.size:
        return None
    anchors_last = array.shape[2] > array.shape[1]
    rows = (array.swapaxes(1, 2) if anchors_last else array).reshape(-1, min(array.shape[1:]))
    declared = evidence.describes("detect|segment|pose")
    named = len(evidence.class_names) if declared else 0
    objectness = rows.shape[1] == named + 5 if named else not anchors_last and rows.shape[1] > 5
    end = 4 + objectness + named if named else None  # masks' or keypoints' values may follow
    in_pixels = np.abs(rows[:, :4]).max() > 2 and (rows[:, 2:4] >= 0).mean() > 0.9
    if not (_is_unit(rows[:, 4:end]) and (declared or in_pixels or evidence.forced)):
        return None

    def decode(outputs: Sequence[Array]) -> list[Array]:
        images = outputs[0].swapaxes(1, 2) if anchors_last else outputs[0]
        scores = images[..., 4 + objectness : end] * (images[..., 4:5] if objectness else 1)
        return list(_candidates(_corners(images[..., :4]), scores))

    return Head((name,), "its output is a YOLO head", decode, needs_nms=True)


def _queries(evidence: Evidence, name: str, boxes: Array) -> Head | None:
    """Boxes as [images, queries, 4] beside scores as [images, queries, classes]: DETR, or SSD."""
    if boxes.ndim != 3 or boxes.shape[2] != 4 or not boxes.size:
        return None
    beside = (
        k
        for k, a in evidence.arrays()
        if k != name and a.ndim == 3 and a.shape[:2] == boxes.shape[:2]
    )
    other = next(beside, None)
    if other is None or not (
        _BOXES.search(name) or evidence.last(name) == "Sigmoid" or evidence.forced
    ):
        return None
    scores, rows = evidence.rows(other), evidence.rows(name)
    if _is_unit(scores):
        first = int(is_distribution(scores) and scores.shape[1] > 1)  # the background comes first
        corners = (rows[:, 2:] >= rows[:, :2]).mean() > 0.99

        def decode(outputs: Sequence[Array]) -> list[Array]:
            return list(
                _candidates(
                    outputs[0] if corners else _corners(outputs[0]), outputs[1][..., first:]
                )
            )

        return Head((name, other), "it gives boxes beside class scores", decode, needs_nms=True)
    if not _is_unit(rows):
        return None  # offsets from anchors that the graph does not hold
    # DETR's last class means "no object". Its successors score each class by itself.
    has_nothing_class = (scores.argmax(1) == scores.shape[1] - 1).mean() > 0.5

    def decode_logits(outputs: Sequence[Array]) -> list[Array]:
        logits = outputs[1].astype(np.float32)
        chances = softmax(logits)[..., :-1] if has_nothing_class else 0.5 + np.tanh(logits / 2) / 2
        return list(_candidates(_corners(outputs[0]), chances))

    threshold = 0.7 if has_nothing_class else 0.4
    return Head((name, other), "its outputs are a DETR head", decode_logits, threshold)


def _finished_lists(evidence: Evidence, name: str, boxes: Array) -> Head | None:
    """Boxes as corners, with their scores and classes in outputs of their own if there are any."""
    selects = "NonMaxSuppression" in evidence.ending(name)
    if boxes.ndim not in (2, 3) or boxes.shape[-1] != 4:
        return None
    beside = {k: a for k, a in evidence.arrays("fiu") if a.shape == boxes.shape[:-1]}
    whole = [k for k, a in beside.items() if _CLASSES.search(k) or a.dtype.kind != "f"]
    scores = [k for k, a in beside.items() if k not in whole and _is_unit(a)]
    if not (selects or evidence.forced or (_BOXES.search(name) and scores)):
        return None
    score, label = sorted(scores, key=lambda k: not _SCORES.search(k))[:1], whole[:1]

    def decode(outputs: Sequence[Array]) -> list[Array]:
        corners, *rest = outputs
        chances = rest[0] if score else np.ones(corners.shape[:-1])
        classes = rest[-1] if label else np.zeros(corners.shape[:-1])
        rows = np.concatenate([corners, chances[..., None], classes[..., None]], -1)
        return list(_by_image(rows))

    return Head((name, *score, *label), "it gives finished boxes", decode)


def _by_image(array: Array) -> Array:
    return array if array.ndim == 3 else array[None]


def _is_unit(values: Array) -> bool:
    return bool((np.abs(values - 0.5) <= 0.5 + 1e-5).all())  # a Sigmoid may round past 1


def _corners(boxes: Array) -> Array:
    """From centres and sizes."""
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def _candidates(corners: Array, scores: Array) -> Array:
    return np.concatenate([corners, scores.max(-1)[..., None], scores.argmax(-1)[..., None]], -1)
