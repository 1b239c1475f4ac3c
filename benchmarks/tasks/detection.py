"""Detection: the percent of both models' confident boxes that the other model also has.

An image's answer has a row a box: its centre, its size, its confidence and its class.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from benchmarks.arrays import Array, Batch
from benchmarks.metrics import SAME_BOX, overlaps

YOLO_THRESHOLD = 0.25
DETR_THRESHOLD = 0.7
NMS_OVERLAP = 0.45
# A box that slips just under the threshold is not lost: it matches down to this share of it.
LEEWAY = 0.8
CONFIDENCE = 4
CLASS = 5


def candidates(boxes: Array, chances: Array, threshold: float) -> Array:
    rows = np.column_stack([boxes, chances.max(1), chances.argmax(1)])
    return rows[rows[:, CONFIDENCE] >= LEEWAY * threshold]


def class_overlaps(first: Array, second: Array) -> Array:
    """The IoU of every pair of boxes, or 0 where their classes differ."""
    with np.errstate(invalid="ignore"):  # a ruined model gives boxes with no area
        ious = np.nan_to_num(overlaps(first[:, :4], second[:, :4]))
    return ious * (first[:, None, CLASS] == second[:, CLASS])


def suppress(rows: Array) -> Array:
    """Greedy non-maximum suppression within each class."""
    rows = rows[np.argsort(-rows[:, CONFIDENCE], kind="stable")]
    kept: list[int] = []
    for index in range(len(rows)):
        if not np.any(class_overlaps(rows[[index]], rows[kept]) > NMS_OVERLAP):
            kept.append(index)
    return rows[kept]


def yolo_answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """An image's output has a column an anchor: four numbers of a box, then the classes."""
    return [suppress(candidates(image[:4].T, image[4:].T, YOLO_THRESHOLD)) for image in outputs[0]]


def detr_answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """DETR is trained to give each object one box, so it needs no suppression."""
    logits, boxes = outputs
    chances = softmax(logits, axis=-1)[..., :-1]  # the last class is "no object"
    return [candidates(b, c, DETR_THRESHOLD) for b, c in zip(boxes, chances, strict=True)]


def score(wanted: Sequence[Array], found: Sequence[Array], threshold: float) -> float:
    matched = total = 0
    for before, after in zip(wanted, found, strict=True):
        for rows, others in ((before, after), (after, before)):
            confident = rows[rows[:, CONFIDENCE] > threshold]
            same = class_overlaps(confident, others) >= SAME_BOX
            matched += int(same[linear_sum_assignment(same, maximize=True)].sum())
            total += len(confident)
    return 100 * matched / total


def yolo_score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    return score(wanted, found, YOLO_THRESHOLD)


def detr_score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    return score(wanted, found, DETR_THRESHOLD)


def kept_and_extra(wanted: Sequence[Array], found: Sequence[Array]) -> dict[str, float]:
    """In percent of the float model's YOLO boxes, with no leeway at the threshold."""
    matched = before = after = 0
    for sides in zip(wanted, found, strict=True):
        ours, theirs = (rows[rows[:, CONFIDENCE] > YOLO_THRESHOLD] for rows in sides)
        same = class_overlaps(ours, theirs) >= SAME_BOX
        matched += int(same[linear_sum_assignment(same, maximize=True)].sum())
        before = before + len(ours)
        after = after + len(theirs)
    return {"kept": 100 * matched / before, "extra": 100 * (after - matched) / before}
