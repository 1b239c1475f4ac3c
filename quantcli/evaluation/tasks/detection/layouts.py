"""Recognise the ways in which detectors lay out their boxes."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.detection.head import Head, Scoring
from quantcli.evaluation.tasks.evidence import Evidence, is_unit
from quantcli.evaluation.tasks.logits import is_distribution

_BOXES = re.compile("box|dets", re.IGNORECASE)
_SCORES = re.compile("score|conf", re.IGNORECASE)
_CLASSES = re.compile("class|label", re.IGNORECASE)
_COUNTS = re.compile("num|count", re.IGNORECASE)
_PADDLE = re.compile("(multiclass|matrix)_nms")
_DECLARED = "detect|segment|pose|obb"  # Ultralytics' names for its tasks


class _Columns(NamedTuple):
    box: int  # the first of four
    score: int
    label: int
    image: int | None = None

    @property
    def width(self) -> int:
        return 6 if self.image is None else 7


_YOLO_ROWS = _Columns(box=0, score=4, label=5)  # end to end, or with NMS; extras may follow
_PADDLE_ROWS = _Columns(label=0, score=1, box=2)
_YOLO_7_ROWS = _Columns(image=0, box=1, label=5, score=6)
_CAFFE_ROWS = _Columns(image=0, label=1, score=2, box=3)


def find_head(evidence: Evidence) -> Head | None:
    for find in (_finished_rows, _yolo, _queries, _finished_lists):
        for name, array in evidence.arrays():
            if head := find(evidence, name, array):
                return _with_other_outputs(evidence, head, array)
    return None


def keypoint_shape(evidence: Evidence) -> tuple[int, int] | None:
    """Ultralytics' count of keypoints, and of the values of each."""
    numbers = re.findall(r"\d+", evidence.model.metadata_props.get("kpt_shape", ""))
    return (int(numbers[0]), int(numbers[1])) if len(numbers) == 2 else None


def prototypes_for(evidence: Evidence, coefficients: int) -> str | None:
    """The output whose maps that many coefficients would mix into a mask."""
    maps = (k for k, a in evidence.arrays() if a.ndim == 4 and a.shape[1] == coefficients > 1)
    return next(maps, None)


def _finished_rows(evidence: Evidence, name: str, array: Array) -> Head | None:
    """A row for each box, with its score and the number of its class."""
    if array.ndim not in (2, 3) or array.shape[-1] < 6:
        return None
    rows = evidence.rows(name)
    ending = evidence.ending(name)
    selects = bool({"TopK", "NonMaxSuppression"} & ending)
    expected = selects or evidence.forced or evidence.describes(_DECLARED)
    orders = [_YOLO_7_ROWS, _CAFFE_ROWS] if array.ndim == 2 else []
    orders += [_PADDLE_ROWS, _YOLO_ROWS] if _PADDLE.search(name) else [_YOLO_ROWS, _PADDLE_ROWS]
    for order in orders:
        if not _fits(order, rows, sample_count(evidence.batches[0])):
            continue
        scores = rows[:, order.score]
        if not expected and not ((scores % 1).any() and rows[:, order.label].any()):
            continue  # only whole classes beside true scores speak for themselves
        if array.ndim == 3 and array.shape[2] > array.shape[1] > 0 and not scores.any():
            continue  # more likely two empty anchors of a head that has them last
        boxes = rows[scores > 0, order.box : order.box + 4]
        is_rt_detr = "RTDETR" in evidence.model.metadata_props.get("head", "")
        return Head(
            "it gives finished boxes",
            boxes=_claim(name, order.box, order.box + 4),
            scores=Claim(name, (order.score,)),
            classes=Claim(name, (order.label,)),
            extras=_extras(name, order.width, rows.shape[1]),
            has_image_axis=array.ndim == 3,
            image_number=None if order.image is None else Claim(name, (order.image,)),
            centres=is_rt_detr or evidence.describes("obb") or not _are_corners(boxes),
            is_top_k="TopK" in ending and "NonMaxSuppression" not in ending,
        )
    return None


def _fits(order: _Columns, rows: Array, images: int) -> bool:
    if rows.shape[1] != order.width and order is not _YOLO_ROWS:
        return False
    if order.image is not None and not np.isin(rows[:, order.image], range(-1, images)).all():
        return False
    return is_unit(rows[:, order.score]) and not (rows[:, order.label] % 1).any()


def _yolo(evidence: Evidence, name: str, array: Array) -> Head | None:
    """[images, 4 + classes, anchors]; before v8, [images, anchors, 4 + objectness + classes]."""
    if array.ndim != 3 or min(array.shape[1:]) < 5 or not array.size:
        return None
    if array.shape[2] == 5 and _BOXES.search(name):
        return None  # corners and a score, as MMDetection gives them
    axis = 1 if array.shape[2] > array.shape[1] else -1
    rows = evidence.rows(name, axis)
    width = rows.shape[1]
    declared = evidence.describes(_DECLARED)
    in_pixels = np.abs(rows[:, :4]).max() > 2 and (rows[:, 2:4] >= 0).mean() > 0.9
    # The scores run on for as long as the values lie from 0 to 1, unless the metadata counts them.
    end = next((column for column in range(4, width) if not is_unit(rows[:, column])), width)
    has_objectness = axis == -1 and end > 5
    if named := len(evidence.class_names) if declared else 0:
        has_objectness = has_objectness and width - _declared_extras(evidence) == 5 + named
        if end < 4 + has_objectness + named:
            return None
        end = 4 + has_objectness + named
    if end == 4 or not (declared or in_pixels or evidence.forced):
        return None
    return Head(
        "its output is a YOLO head",
        boxes=_claim(name, 0, 4, axis),
        objectness=_claim(name, 4, 5, axis) if has_objectness else None,
        scores=_claim(name, 4 + has_objectness, end, axis),
        extras=_extras(name, end, width, axis),
        centres=True,
        needs_nms=True,
    )


def _declared_extras(evidence: Evidence) -> int:
    if shape := keypoint_shape(evidence):
        return shape[0] * shape[1]
    if evidence.describes("segment"):
        return next((a.shape[1] for _, a in evidence.arrays() if a.ndim == 4), 0)
    return int(evidence.describes("obb"))


def _queries(evidence: Evidence, name: str, boxes: Array) -> Head | None:
    """Boxes as [images, queries, 4] beside scores as [images, queries, classes]: DETR, or SSD."""
    if boxes.ndim != 3 or boxes.shape[2] != 4 or not boxes.size:
        return None
    beside = [
        other
        for other, array in evidence.arrays()
        if other != name and array.ndim == 3 and array.shape[:2] == boxes.shape[:2]
    ]
    beside.sort(key=lambda other: not re.search("logit|score|conf|class|label", other, re.I))
    expected = _BOXES.search(name) or evidence.last(name) == "Sigmoid" or evidence.forced
    if not beside or not expected:
        return None
    scores = evidence.rows(beside[0])
    rows = evidence.rows(name)
    if is_unit(scores):
        has_background = is_distribution(scores) and scores.shape[1] > 1
        return Head(
            "it gives boxes beside class scores",
            boxes=Claim(name),
            scores=Claim(beside[0]),
            centres=(rows[:, 2:] >= rows[:, :2]).mean() <= 0.99,
            scoring="background-first" if has_background else "chances",
            needs_nms=True,
        )
    if (np.abs(rows - 0.5) > 1).any() or (rows[:, 2:] < 0).mean() > 0.01:
        return None  # offsets from anchors that the graph does not hold
    scoring = _detr_scoring(scores, len(evidence.class_names))
    return Head(
        "its outputs are a DETR head",
        boxes=Claim(name),
        scores=Claim(beside[0]),
        centres=True,
        scoring=scoring,
        threshold=0.7 if scoring == "softmax" else 0.4,
    )


def _detr_scoring(logits: Array, named_classes: int) -> Scoring:
    """DETR's last class means "no object". Its successors score each class by itself."""
    classes = logits.shape[1]
    if classes in (1, named_classes):
        return "sigmoid"
    if classes == named_classes + 1:
        return "softmax"
    # A sigmoid's commonest class may lead on empty queries too, but from below 0.
    last_leads = (logits.argmax(1) == classes - 1) & (logits[:, -1] > 0)
    return "softmax" if last_leads.mean() > 0.5 else "sigmoid"


def _finished_lists(evidence: Evidence, name: str, boxes: Array) -> Head | None:
    """Corners, with their classes, and scores unless a fifth column has them, in other outputs."""
    if boxes.ndim not in (2, 3) or boxes.shape[-1] not in (4, 5):
        return None
    beside = {k: a for k, a in evidence.arrays("fiu") if a.shape == boxes.shape[:-1]}
    labels = [k for k, a in beside.items() if _CLASSES.search(k) or a.dtype.kind != "f"]
    labels.sort(key=lambda other: not _CLASSES.search(other))
    chances = [k for k, a in beside.items() if k not in labels and is_unit(a)]
    chances.sort(key=lambda other: not _SCORES.search(other))
    scores = Claim(chances[0], axis=None) if chances else None
    if boxes.shape[-1] == 5:
        if not is_unit(evidence.rows(name)[:, 4]):
            return None
        scores = Claim(name, (4,))
    ending = evidence.ending(name)
    selects = "NonMaxSuppression" in ending
    if not (selects or evidence.forced or (_BOXES.search(name) and scores)):
        return None
    return Head(
        "it gives finished boxes",
        boxes=Claim(name) if boxes.shape[-1] == 4 else _claim(name, 0, 4),
        scores=scores,
        classes=Claim(labels[0], axis=None) if labels else None,
        has_image_axis=boxes.ndim == 3,
        is_top_k="TopK" in ending and not selects,
    )


def _with_other_outputs(evidence: Evidence, head: Head, boxes: Array) -> Head:
    """Add the output that counts each image's boxes, and those with a row for each box."""
    claimed = {claim.output for claim in head.claims}
    images = sample_count(evidence.batches[0])
    leading = boxes.shape[: 1 + head.has_image_axis]
    if head.boxes.axis == 1:
        leading = (len(boxes), boxes.shape[2])
    for name, array in evidence.arrays("fiub"):
        if name in claimed:
            continue
        is_named = bool(_COUNTS.search(name))
        adds_up = not head.has_image_axis and array.dtype.kind in "iu" and array.sum() == len(boxes)
        if head.count is None and array.size == images and (is_named or adds_up):
            head = replace(head, count=Claim(name, axis=None))
        elif array.shape[: len(leading)] == leading and (
            head.has_image_axis or array.shape[0] != 1
        ):
            head = replace(head, extras=(*head.extras, Claim(name)))
    return head


def _are_corners(boxes: Array) -> bool:
    """Sizes are never negative, so boxes whose "second corner" often comes first hold sizes."""
    if not len(boxes) or (boxes[:, 2:] < 0).any():
        return True
    return bool((boxes[:, 2:] >= boxes[:, :2]).all(1).mean() > 0.9)


def _claim(output: str, start: int, stop: int, axis: int = -1) -> Claim:
    return Claim(output, tuple(range(start, stop)), axis)


def _extras(output: str, start: int, stop: int, axis: int = -1) -> tuple[Claim, ...]:
    return (_claim(output, start, stop, axis),) if start < stop else ()
