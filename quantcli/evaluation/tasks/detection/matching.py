"""Which of one model's boxes are which of the other's, whatever their order."""

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.detection.head import Boxes
from quantcli.evaluation.tasks.logits import chance_of_change

_SAME_BOX = 0.5  # IoU
_SUPPRESSED = 0.45  # IoU
_MOST_BOXES = 300
_WAVERING = 0.08  # of score: how near the threshold a box counts as a close call
_NEAR_CUTOFF = 0.02  # of score: a box this near the end of a full list may well drop off it


def detections(candidates: Boxes, share_of_threshold: float = 1) -> Boxes:
    """Those that a user would keep, after NMS if the model leaves that to its user."""
    boxes = candidates[candidates.scores > share_of_threshold * candidates.head.threshold]
    if not boxes.head.needs_nms:
        return boxes
    overlaps = _overlaps(boxes, boxes)
    kept = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        if kept[index]:
            kept[index + 1 :] &= overlaps[index, index + 1 :] < _SUPPRESSED
    return boxes[kept][:_MOST_BOXES]


def unmatched(boxes: Boxes, others: Boxes) -> int:
    """Each of `others` matches one box at most, and the best boxes choose first."""
    boxes = boxes[boxes.scores > boxes.head.threshold]
    free = np.ones(len(others), bool)
    missing = 0
    for overlaps, may_drop in zip(_overlaps(boxes, others), _may_drop(boxes, others), strict=True):
        if (overlaps * free).max(initial=0) >= _SAME_BOX:
            free[(overlaps * free).argmax()] = False
        elif not may_drop:
            missing += 1
    return missing


def partners(boxes: Boxes, candidates: Boxes) -> tuple[Boxes, Boxes]:
    """The boxes that the other model has too, and its own for each."""
    if not len(boxes) or not len(candidates):
        return boxes[:0], candidates[:0]
    overlaps = _overlaps(boxes, candidates)
    likeness = overlaps - np.abs(boxes.scores[:, None] - candidates.scores)
    # An anchor keeps its row, though NMS may now prefer its neighbour. Elsewhere rows break ties.
    likeness += (boxes.rows[:, None] == candidates.rows) * (2 if boxes.head.needs_nms else 1e-3)
    best = np.where(overlaps >= _SAME_BOX, likeness, -np.inf).argmax(1)
    is_matched = overlaps.max(1) >= _SAME_BOX
    return boxes[is_matched], candidates[best[is_matched]]


def expected_misses(candidates: Boxes, others: Boxes) -> float:
    """The sum of each box's chance to cross the threshold."""
    boxes = detections(candidates, share_of_threshold=1 / 2)
    boxes = boxes[~_may_drop(boxes, others)]
    before = _like_scores(boxes, candidates) - boxes.head.threshold
    after = _like_scores(boxes, others) - boxes.head.threshold
    return float(chance_of_change(before, after, _WAVERING).sum())


def box_noise(candidates: Boxes, others: Boxes) -> tuple[float, float]:
    """How far each likely box is from its nearest, in score and place; and the signal."""
    threshold = candidates.head.threshold
    boxes = candidates[candidates.scores > threshold / 2][:_MOST_BOXES]
    scores = boxes.scores
    moved = scores[:, None] * (1 - iou(boxes.corners[:, None], others.corners)) / 2
    distances = np.square(scores[:, None] - others.scores) + np.square(moved)
    # Up to a score of a half, another class may be tied with the box's own, and the least noise
    # swaps them. Counting that as a lost box would let one tie outweigh a hundred boxes.
    other_class = boxes.classes[:, None] != others.classes
    distances += other_class * np.square(np.maximum(scores - 0.5, 0))[:, None]
    distances[moved >= scores[:, None] / 2] = np.inf  # another object altogether
    # A box that is not listed has fallen to where the list ends, or further.
    fallen = np.square(np.maximum(scores - max(threshold / 4, others.cutoff), 0))
    nearest = np.minimum(distances.min(1, initial=np.inf), fallen)
    weights = np.square(np.minimum(scores / threshold, 1))
    return float(weights @ nearest), float(weights @ np.square(scores))


def iou(corners: Array, others: Array) -> Array:
    """Of boxes whose shapes broadcast."""
    widths = np.minimum(corners[..., 2], others[..., 2]) - np.maximum(
        corners[..., 0], others[..., 0]
    )
    heights = np.minimum(corners[..., 3], others[..., 3]) - np.maximum(
        corners[..., 1], others[..., 1]
    )
    shared = np.maximum(widths, 0) * np.maximum(heights, 0)
    union = _area(corners) + _area(others) - shared
    same = (corners == others).all(-1)  # which holds for boxes with no area too
    return np.where(same, 1, shared / np.maximum(union, 1e-30))


def _area(corners: Array) -> Array:
    area: Array = (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])
    return area


def _overlaps(boxes: Boxes, others: Boxes) -> Array:
    """The IoU of every pair, and 0 where their classes differ."""
    same_class = boxes.classes[:, None] == others.classes
    return np.where(same_class, iou(boxes.corners[:, None], others.corners), 0)


def _may_drop(boxes: Boxes, others: Boxes) -> Array:
    return boxes.scores < min(boxes.cutoff, others.cutoff) + _NEAR_CUTOFF


def _like_scores(boxes: Boxes, candidates: Boxes) -> Array:
    """Each box's score among `candidates`, and 0 if none is like it.

    After NMS the best of the like boxes stands for them all. With none, each stands for itself.
    """
    same = _overlaps(boxes, candidates) >= _SAME_BOX
    like = np.where(same, candidates.scores, 0)
    if boxes.head.needs_nms or not like.size:
        return like.max(1, initial=0)
    gaps = np.where(like > 0, np.abs(like - boxes.scores[:, None]), np.inf)
    return like[np.arange(len(like)), gaps.argmin(1)]
