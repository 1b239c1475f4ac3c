"""Detection: the share of both models' boxes that the other model finds too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.box_heads import Head, find_head
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import chance_of_change
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, picture, with_boxes

_SAME_BOX, _SUPPRESSED = 0.5, 0.45  # IoU
# A box whose score wavers about the threshold is not lost: its match may score this share of it.
_NEAR_THRESHOLD = 0.8
_MOST_BOXES = 300
_WAVERING = 0.08  # of score: how near the threshold a box counts as a close call


@dataclass(frozen=True)
class Detection(Task):
    head: Head
    image: str | None = None
    names: Mapping[int, str] = field(default_factory=dict)

    name = "detection"
    measure = "boxes matched"
    good, broken, samples_wanted = 97, 75, 200
    needs_same_shapes = False

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        head = find_head(evidence) if evidence.image or evidence.forced else None
        if head is None:
            return None
        return cls(head.outputs, head.description, head, evidence.image, evidence.class_names)

    def score(self, run: Run) -> Scored:
        threshold, rows, expected = self.head.threshold, [], 0.0
        for wanted, found in zip(self._decoded(run.wanted), self._decoded(run.found), strict=True):
            ours, theirs = (self._detections(side, _NEAR_THRESHOLD) for side in (wanted, found))
            missing = _unmatched(ours, theirs, threshold), _unmatched(theirs, ours, threshold)
            counts = [int((side[:, 4] > threshold).sum()) for side in (ours, theirs)]
            noises = _noise(wanted, found, threshold), _noise(found, wanted, threshold)
            rows.append([*missing, *counts, noises[0][0] + noises[1][0], 2 * noises[0][1]])
            expected += self._expected_misses(wanted, found)
        table = np.array(rows)
        noise, signal = table[:, 4:].sum(0)
        return Scored(
            table[:, :2].sum(1), table[:, 2:4].sum(1), noise, signal, table[:, :3].sum(0), expected
        )

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        lost, added, boxes = np.sum([s.kept for s in scored], 0).tolist()
        return {"boxes from the float model": boxes, "boxes lost": lost, "boxes added": added}

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        def view(outputs: Mapping[str, Any]) -> View:
            boxes = self._detections(self._decoded(outputs)[sample], 1)
            labels = [f"{self.names.get(int(b[5]), int(b[5]))} {b[4]:.2f}" for b in boxes]
            image = picture(run.batch[self.image][sample]) if self.image else None
            return View(", ".join(labels) or "no boxes", image and with_boxes(image, boxes, labels))

        return view(run.wanted), view(run.found)

    def _expected_misses(self, wanted: Array, found: Array) -> float:
        """Each box's chance to cross the threshold."""
        total = 0.0
        for own, other in ((wanted, found), (found, wanted)):
            boxes = self._detections(own, 1 / 2)
            scores = np.array([self._like_scores(boxes, side) for side in (own, other)])
            before, after = scores - self.head.threshold
            total += float(chance_of_change(before, after, _WAVERING).sum())
        return total

    def _like_scores(self, boxes: Array, candidates: Array) -> Array:
        """Each box's score among `candidates`, and 0 if none is like it.

        After NMS the best of the like boxes stands for them all. With none, each stands for itself.
        """
        same = _overlaps(boxes, candidates) >= _SAME_BOX
        like = np.pad(np.where(same, candidates[:, 4], 0), [(0, 0), (0, 1)])
        if self.head.needs_nms:
            return like.max(1)
        gaps = np.where(like > 0, np.abs(like - boxes[:, 4:5]), np.inf)
        return like[np.arange(len(like)), gaps.argmin(1)]

    def _decoded(self, outputs: Mapping[str, Any]) -> list[Array]:
        """Each image's candidates, the best first, with their corners in order."""
        images = []
        for rows in self.head.decode([outputs[name] for name in self.outputs]):
            rows = rows[(rows[:, 4] > self.head.threshold / 4) & np.isfinite(rows).all(1)]
            rows = rows[np.argsort(-rows[:, 4], kind="stable")[: 4 * _MOST_BOXES]].astype(
                np.float64
            )
            rows[:, :4] = np.sort(rows[:, :4].reshape(-1, 2, 2), 1).reshape(-1, 4)
            images.append(rows)
        return images

    def _detections(self, candidates: Array, share_of_threshold: float) -> Array:
        boxes = candidates[candidates[:, 4] > share_of_threshold * self.head.threshold]
        if not self.head.needs_nms:
            return boxes
        overlaps, kept = _overlaps(boxes, boxes), np.ones(len(boxes), bool)
        for index in range(len(boxes)):
            if kept[index]:
                kept[index + 1 :] &= overlaps[index, index + 1 :] < _SUPPRESSED
        return boxes[kept][:_MOST_BOXES]


def _overlaps(boxes: Array, others: Array) -> Array:
    """The IoU of every pair, and 0 where their classes differ."""
    return _iou(boxes, others) * (boxes[:, 5:] == others[:, 5])


def _iou(boxes: Array, others: Array) -> Array:
    a, b = boxes[:, None], others[None]
    sides = np.minimum(a[..., 2:4], b[..., 2:4]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = sum((box[..., 2:4] - box[..., :2]).prod(-1) for box in (a, b)) - shared
    same = (a[..., :4] == b[..., :4]).all(-1)  # which holds for boxes with no area too
    return np.where(same, 1, shared / np.maximum(union, 1e-30))


def _unmatched(boxes: Array, others: Array, threshold: float) -> int:
    """Each of `others` matches one box at most, and the best boxes choose first."""
    free, missing = np.ones(len(others), bool), 0
    for overlaps in _overlaps(boxes[boxes[:, 4] > threshold], others):
        if (overlaps * free).max(initial=0) >= _SAME_BOX:
            free[(overlaps * free).argmax()] = False
        else:
            missing += 1
    return missing


def _noise(boxes: Array, others: Array, threshold: float) -> tuple[float, float]:
    """How far each likely box is from its nearest, in score and place, so order does not matter."""
    boxes = boxes[boxes[:, 4] > threshold / 2][:_MOST_BOXES]
    scores = boxes[:, 4]
    moved = scores[:, None] * (1 - _iou(boxes, others)) / 2
    distances = np.square(scores[:, None] - others[:, 4]) + np.square(moved)
    # Up to a score of a half, another class may be tied with the box's own, and the least noise
    # swaps them. Counting that as a lost box would let one tie outweigh a hundred boxes.
    distances += (boxes[:, 5:] != others[:, 5]) * np.square(np.maximum(scores - 0.5, 0))[:, None]
    distances[moved >= scores[:, None] / 2] = np.inf  # another object altogether
    nearest = np.minimum(distances.min(1, initial=np.inf), np.square(scores - threshold / 4))
    weights = np.square(np.minimum(scores / threshold, 1))
    return float(weights @ nearest), float(weights @ np.square(scores))
