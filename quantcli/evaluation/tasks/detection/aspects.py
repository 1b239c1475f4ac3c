"""What else must hold of the boxes that both models find: their places, keypoints, masks and more.

Each aspect is judged at those boxes alone. What a head holds for its empty anchors is noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.parts import Claim, Measure, PartScore
from quantcli.evaluation.tasks.detection.head import Boxes, Head
from quantcli.evaluation.tasks.detection.layouts import keypoint_shape, prototypes_for
from quantcli.evaluation.tasks.detection.matching import iou
from quantcli.evaluation.tasks.detection.sketch import Sketch
from quantcli.evaluation.tasks.evidence import Evidence, is_unit
from quantcli.evaluation.tasks.logits import sigmoid
from quantcli.evaluation.tasks.task import Scored, rate_of
from quantcli.evaluation.values import BESIDE_A_TASK, ValueErrors
from quantcli.evaluation.views import numbers

_KEYPOINT_FALLOFF = 0.1  # COCO's k, which is 0.05 for eyes and 0.2 for hips
_WAVERING = 0.1  # a keypoint whose visibility ends this near a half has not come or gone
_MOST_MASKS = 32  # of an image
_GRID = 32  # points along each side of a rotated box


@dataclass(frozen=True)
class Aspect:
    claims: tuple[Claim, ...]

    measure: ClassVar[Measure]
    in_loss: ClassVar[bool] = True  # False if the boxes' own loss already holds it
    linear: ClassVar[bool] = False  # its errors grow as the noise's energy does

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        """Of one image's boxes, which are paired in order. Its size is a width and a height."""
        raise NotImplementedError

    def parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        return [PartScore(self.claims, self.measure, rate_of(scored, counted=False))]

    def draw(self, sketch: Sketch, boxes: Boxes) -> None:
        pass

    def describe(self, boxes: Boxes) -> list[str]:
        """Words to follow each box's label, for what cannot be drawn."""
        return [""] * len(boxes)


@dataclass(frozen=True)
class Places(Aspect):
    """Boxes match at an IoU of a half, so all could move by a quarter of their width unseen."""

    measure = Measure("IoU of the matched boxes", good=80, broken=50, counted=False)
    in_loss = False

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        return _of_boxes(1 - iou(wanted.corners, found.corners))

    def draw(self, sketch: Sketch, boxes: Boxes) -> None:
        sketch.outlines(boxes, _outlines(boxes, np.zeros(len(boxes))))


@dataclass(frozen=True)
class RotatedPlaces(Aspect):
    """The first claim is the angle, in radians."""

    measure = Measure("IoU of the rotated boxes", good=80, broken=50, counted=False)

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        """The shared area is the share of a grid in one box that lies in the other."""
        steps = (np.arange(_GRID) + 0.5) / _GRID - 0.5
        grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
        points = _turned(grid * wanted.sizes[:, None], self._angles(wanted))
        points += (wanted.centres - found.centres)[:, None]
        points = _turned(points, -self._angles(found))
        inside = (np.abs(points) <= found.sizes[:, None] / 2).all(-1).mean(1)
        areas = wanted.sizes.prod(1)
        shared = np.minimum(inside * areas, found.sizes.prod(1))
        union = areas + found.sizes.prod(1) - shared
        return _of_boxes((1 - shared / union)[union > 0])

    def draw(self, sketch: Sketch, boxes: Boxes) -> None:
        sketch.outlines(boxes, _outlines(boxes, self._angles(boxes)))

    def _angles(self, boxes: Boxes) -> Array:
        return boxes.values(self.claims[0])[:, 0]


@dataclass(frozen=True)
class Confidences(Aspect):
    """A user's threshold may be higher than ours."""

    measure = Measure("of the matched boxes' scores kept", good=80, broken=50, counted=False)
    in_loss = False

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        return _of_boxes(np.abs(found.scores / wanted.scores - 1))


@dataclass(frozen=True)
class Keypoints(Aspect):
    """COCO's object keypoint similarity. A keypoint that comes or goes has none."""

    values_each: int = 3  # x, y and perhaps its visibility
    visibility_is_logit: bool = False

    measure = Measure("similarity of the keypoints (OKS)", good=95, broken=75, counted=False)
    linear = True

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        places, visibility = self._read(wanted)
        new_places, new_visibility = self._read(found)
        squared_scales = np.maximum(wanted.sizes.prod(1), 1e-30) * _KEYPOINT_FALLOFF**2
        distances = np.square(new_places - places).sum(-1)
        similarity = np.nan_to_num(np.exp(-distances / (2 * squared_scales[:, None])))
        is_visible = visibility > 0.5
        stays = is_visible & (new_visibility > 0.5 - _WAVERING)
        counted = is_visible | (new_visibility > 0.5 + _WAVERING)
        return _of_boxes((1 - similarity * stays)[counted])

    def draw(self, sketch: Sketch, boxes: Boxes) -> None:
        places, visibility = self._read(boxes)
        for number, points in enumerate(places):
            sketch.points(points[visibility[number] > 0.5], number)

    def _read(self, boxes: Boxes) -> tuple[Array, Array]:
        values = boxes.values(self.claims[0])
        values = values.reshape(len(values), values.shape[1] // self.values_each, self.values_each)
        if self.values_each == 2:
            return values, np.ones(values.shape[:2])
        visibility = values[..., 2]
        return values[..., :2], sigmoid(visibility) if self.visibility_is_logit else visibility


@dataclass(frozen=True)
class InstanceMasks(Aspect):
    """The first claim holds each box's mask, or the coefficients that mix the second's maps."""

    threshold: float = 0

    measure = Measure("IoU of the boxes' masks", good=90, broken=65, counted=False)

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        wanted = wanted[:_MOST_MASKS]
        ours = self._masks(wanted, wanted, image_size)
        theirs = self._masks(found[:_MOST_MASKS], wanted, image_size)
        either = (ours | theirs).sum((1, 2))
        return _of_boxes(((ours ^ theirs).sum((1, 2)) / either)[either > 0])

    def draw(self, sketch: Sketch, boxes: Boxes) -> None:
        boxes = boxes[:_MOST_MASKS]
        masks = self._masks(boxes, boxes, sketch.image_size)
        # A small mask of a box's own, as Mask R-CNN gives, fills that box and not the image.
        sketch.masks(masks, None if self.claims[1:] or boxes.head.has_image_axis else boxes)

    def _masks(self, boxes: Boxes, within: Boxes, image_size: Array | None) -> Array:
        values = boxes.values(self.claims[0])
        if len(self.claims) == 1:
            shape = boxes.outputs[self.claims[0].output].shape[-2:]
            return values.reshape(len(values), *shape) > self.threshold
        prototypes = boxes.outputs[self.claims[1].output][boxes.image]
        masks: Array = np.tensordot(values.astype(np.float32), prototypes, 1) > self.threshold
        if image_size is None or within.corners.max(initial=0) <= 2:
            return masks
        # Outside its box a mask is cut away. Every pixel that the box touches is kept.
        scale = np.array(masks.shape[:0:-1]) / image_size
        starts = np.floor(within.corners[:, :2] * scale)
        stops = np.ceil(within.corners[:, 2:] * scale)
        rows = np.arange(masks.shape[1])
        columns = np.arange(masks.shape[2])
        masks &= ((starts[:, 1:] <= rows) & (rows < stops[:, 1:]))[:, :, None]
        masks &= ((starts[:, :1] <= columns) & (columns < stops[:, :1]))[:, None]
        return masks


@dataclass(frozen=True)
class OtherValues(Aspect):
    """Channels that no one has explained are judged numerically."""

    measure = BESIDE_A_TASK._replace(words="of the signal kept, at the matched boxes")

    def score(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> Scored:
        pair = wanted.values(self.claims[0]), found.values(self.claims[0])
        noise = np.nan_to_num(np.square(pair[1] - pair[0]).sum(), nan=np.inf)
        return Scored(np.array([noise]), np.array([np.square(pair[0]).sum()]), kept=pair)

    def parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        errors = ValueErrors()
        for wanted, found in (image.kept for image in scored if image.kept[0].size):
            errors.add(wanted, found, one_sample=True)
        claim = self.claims[0]
        parts = []
        for group in errors.groups():
            channels = claim.channels
            if group.channels:
                first = claim.channels[0] if claim.channels else 0
                channels = tuple(first + channel for channel in group.channels)
            parts.append(PartScore((claim._replace(channels=channels),), self.measure, group.rate))
        return parts or [PartScore(self.claims, self.measure, None)]

    def describe(self, boxes: Boxes) -> list[str]:
        return [f" ({numbers(values)})" for values in boxes.values(self.claims[0])]


def aspects_of(evidence: Evidence, head: Head) -> tuple[Aspect, ...]:
    aspects = [_aspect_of_extra(evidence, head, claim) for claim in head.extras]
    if not any(isinstance(aspect, RotatedPlaces) for aspect in aspects):
        aspects.append(Places((head.boxes,)))
    if head.scores:
        aspects.append(Confidences((head.scores,)))
    return tuple(aspects)


def _aspect_of_extra(evidence: Evidence, head: Head, claim: Claim) -> Aspect:
    table = head.table(evidence.outputs[0], claim)
    width = table.shape[2]
    name = claim.output.lower()
    shape = evidence.outputs[0][claim.output].shape[1 + head.has_image_axis :]
    if width == 1 and evidence.describes("obb"):
        return RotatedPlaces((claim, head.boxes))
    if "mask" in name and len(shape) >= 2 and math.prod(shape[:-2]) == 1:
        return InstanceMasks((claim,), threshold=0.5 if is_unit(table) else 0)
    declared = keypoint_shape(evidence)
    if declared and declared[0] * declared[1] == width and declared[1] in (2, 3):
        return Keypoints((claim,), declared[1], not is_unit(table[..., 2::3]))
    if prototypes := prototypes_for(evidence, width):
        return InstanceMasks((claim, Claim(prototypes, tuple(range(width)), axis=1)))
    in_pixels = width % 3 == 0 and width >= 9 and np.median(table[..., ::3]) > 2
    if in_pixels and is_unit(table[..., 2::3]):
        return Keypoints((claim,))
    return OtherValues((claim,))


def _of_boxes(errors: Array) -> Scored:
    errors = np.fmin(errors, 1)
    return Scored(np.array([errors.sum()]), np.array([errors.size]))


def _turned(points: Array, angles: Array) -> Array:
    """[boxes, points, 2], each box's by its angle."""
    cos = np.cos(angles)[:, None]
    sin = np.sin(angles)[:, None]
    x, y = np.moveaxis(points, -1, 0)
    return np.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _outlines(boxes: Boxes, angles: Array) -> Array:
    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    outlines: Array = _turned(corners * boxes.sizes[:, None], angles) + boxes.centres[:, None]
    return outlines
