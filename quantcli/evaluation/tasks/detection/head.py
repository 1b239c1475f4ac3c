"""Where a detector's outputs keep its boxes, and how to read them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.logits import sigmoid, softmax

# How the scores become a chance for each class. The last two have a class for "no object".
Scoring: TypeAlias = Literal["chances", "sigmoid", "softmax", "background-first"]

_MOST_CANDIDATES = 1200


@dataclass(frozen=True)
class Head:
    description: str
    boxes: Claim
    scores: Claim | None = None  # one for each class, unless `classes` names the class
    classes: Claim | None = None
    objectness: Claim | None = None
    extras: tuple[Claim, ...] = ()  # whatever else each box has
    has_image_axis: bool = True  # without one, `count` or `image_number` tells the images apart
    count: Claim | None = None  # of each image's boxes
    image_number: Claim | None = None
    centres: bool = False  # a box is a centre and a size, and not two corners
    scoring: Scoring = "chances"
    threshold: float = 0.25  # the score at which a candidate becomes a detection
    needs_nms: bool = False
    is_top_k: bool = False  # it lists a fixed number of the best, so the last may lose their places

    @property
    def claims(self) -> tuple[Claim, ...]:
        """All but the extras."""
        claims = (self.boxes, self.objectness, self.scores, self.classes)
        return tuple(filter(None, (*claims, self.count, self.image_number)))

    def candidates(self, outputs: Mapping[str, Any], images: int) -> list["Boxes"]:
        """Each image's, the best first."""
        corners = self.table(outputs, self.boxes).astype(np.float64)
        chances = self._chances(outputs)
        scores = chances.max(-1).astype(np.float64)
        classes = self.table(outputs, self.classes)[..., 0] if self.classes else chances.argmax(-1)
        is_finite = np.isfinite(corners.sum(-1) + scores + classes)
        is_likely = is_finite & (scores > self.threshold / 4)
        found = []
        for image, (table, rows) in enumerate(self._rows_by_image(outputs, images)):
            cutoff = scores[table, rows].min(initial=1) if self.is_top_k else 0
            rows = rows[is_likely[table, rows]]
            rows = rows[np.argsort(-scores[table, rows], kind="stable")[:_MOST_CANDIDATES]]
            found.append(
                Boxes(
                    head=self,
                    outputs=outputs,
                    image=image,
                    rows=rows,
                    corners=self._corners(corners[table, rows]),
                    scores=scores[table, rows],
                    classes=classes[table, rows],
                    cutoff=float(cutoff),
                )
            )
        return found

    def table(self, outputs: Mapping[str, Any], claim: Claim) -> Array:
        """A claim's channels as [images, candidates, columns]; with no image axis, as one image."""
        array: Array = outputs[claim.output]
        if not self.has_image_axis:
            array = array[None]
        elif claim.axis == 1:
            array = array.swapaxes(1, 2)
        array = array.reshape(*array.shape[:2], math.prod(array.shape[2:]))
        if claim.channels is None:
            return array
        return array[..., claim.channels[0] : claim.channels[-1] + 1]

    def _chances(self, outputs: Mapping[str, Any]) -> Array:
        if self.scores is None:
            return np.ones((*self.table(outputs, self.boxes).shape[:2], 1))
        scores = self.table(outputs, self.scores)
        if self.objectness:
            scores = scores * self.table(outputs, self.objectness)
        if self.scoring == "sigmoid":
            return sigmoid(scores.astype(np.float32))
        if self.scoring == "softmax":
            return softmax(scores.astype(np.float32))[..., :-1]
        return scores[..., 1:] if self.scoring == "background-first" else scores

    def _rows_by_image(self, outputs: Mapping[str, Any], images: int) -> list[tuple[int, Array]]:
        """For each image, its place on the tables' first axis and its rows on the second."""
        tables, length = self.table(outputs, self.boxes).shape[:2]
        rows = np.arange(length)
        counts = None
        if self.count:
            counts = np.nan_to_num(outputs[self.count.output].ravel()).astype(int).clip(0, length)
        if self.has_image_axis:
            return [(k, rows if counts is None else rows[: counts[k]]) for k in range(tables)]
        if counts is not None:
            return [(0, some) for some in np.split(rows, counts.cumsum())[:-1]]
        if self.image_number:
            numbers = self.table(outputs, self.image_number)[0, :, 0]
            return [(0, rows[numbers == image]) for image in range(images)]
        return [(0, rows)]

    def _corners(self, boxes: Array) -> Array:
        if self.centres:
            halves = boxes[:, 2:] / 2
            boxes = np.concatenate([boxes[:, :2] - halves, boxes[:, :2] + halves], 1)
        return np.sort(boxes.reshape(-1, 2, 2), 1).reshape(-1, 4)


@dataclass(frozen=True)
class Boxes:
    """Some of one image's boxes, from one model."""

    head: Head
    outputs: Mapping[str, Any]
    image: int
    rows: Array  # in the head's tables
    corners: Array  # x0, y0, x1, y1
    scores: Array
    classes: Array
    cutoff: float = 0  # a box that scored less would not be listed

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array | slice) -> "Boxes":
        return Boxes(
            head=self.head,
            outputs=self.outputs,
            image=self.image,
            cutoff=self.cutoff,
            rows=self.rows[chosen],
            corners=self.corners[chosen],
            scores=self.scores[chosen],
            classes=self.classes[chosen],
        )

    @property
    def sizes(self) -> Array:
        return self.corners[:, 2:] - self.corners[:, :2]

    @property
    def centres(self) -> Array:
        return (self.corners[:, 2:] + self.corners[:, :2]) / 2

    def values(self, claim: Claim) -> Array:
        """As [boxes, columns]."""
        table = self.head.table(self.outputs, claim)[self.image if self.head.has_image_axis else 0]
        return np.asarray(table[self.rows], np.float64)
