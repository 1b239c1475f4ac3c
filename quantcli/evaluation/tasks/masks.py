"""Masks that each stand alone, and may overlap: the mean of their IoUs over the whole set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tasks.evidence import FORCED, Evidence, is_unit
from quantcli.evaluation.tasks.logits import (
    as_log_odds,
    is_distribution,
    logit_noise,
    two_classes,
)
from quantcli.evaluation.tasks.segmentation import (
    MAP_NAMES,
    TEMPERATURE,
    Segmentation,
    are_decided,
    by_class,
    class_axis,
    classes_last,
    maps_in,
    mean_iou,
    some_pixels,
    source_of,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task

_EMPTY_SHARE = 0.2  # of the pixels: masks leave many with no logit above 0, and rivals seldom do
_OVERLAPPING = 0.01  # of the pixels
_CLEARLY_OFF = -2  # a logit
_NEAR_TIE = 0.1  # the best logit's lead, over its distance below 0


@dataclass(frozen=True)
class Masks(Segmentation):
    name = "masks"
    measure = "mean IoU of the masks"
    good = 92  # no background is in this mean to lift it
    broken = 65

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        image = source_of(evidence)
        for name, array in maps_in(evidence, "f"):
            axis = class_axis(evidence, array)
            rows = classes_last(array, axis).reshape(-1, array.shape[axis] if axis else 1)
            is_named = "mask" in name.lower()
            if evidence.forced:
                return cls((name,), FORCED, axis, is_unit(rows), image)
            if not (image or is_named) or evidence.describes("SemanticSegmentation"):
                continue
            if rows.shape[1] == 1 and image:
                continue  # one mask is a segmentation in two classes
            if evidence.last(name) == "Sigmoid" and are_decided(rows) and (rows > 0.5).any():
                basis = "it gives each pixel a probability for each mask"
                return cls((name,), basis, axis, probabilities=True, image=image)
            if MAP_NAMES.search(name) and _are_masks(rows, is_named=is_named):
                basis = f"each map of {name!r} stands alone, and much of the picture is in none"
                return cls((name,), basis, axis, probabilities=False, image=image)
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = (classes_last(side, self.axis) for side in run.pair(self.outputs[0]))
        threshold = 0.5 if self.probabilities else 0
        shape = (len(wanted), -1, wanted.shape[-1])
        ours = (wanted > threshold).reshape(shape)
        theirs = ~(found <= threshold).reshape(shape)  # so that NaN is an error
        before, after = (
            two_classes(as_log_odds(some_pixels(side), self.probabilities).reshape(-1, 1), False)
            for side in (wanted, found)
        )
        noise, signal = logit_noise(before, after, TEMPERATURE)
        return Scored((ours ^ theirs).sum(1), (ours | theirs).sum(1), noise, signal)

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        errors, totals = by_class(scored)
        return mean_iou(errors, totals, usual_area=totals.sum(0).max())

    def _classes(self, output: Array) -> Array:
        """For a picture: the surest mask at each pixel, counted from 1."""
        scores = as_log_odds(classes_last(output, self.axis), self.probabilities)
        return np.where(scores.max(-1) > 0, 1 + scores.argmax(-1), 0)


@dataclass(frozen=True)
class PossibleMasks(Masks):
    """The same reading of what may well be rival classes, so it asks for less."""

    measure = "mean IoU of the masks, if they may overlap"
    good = 80
    broken = 40
    role = "possible"

    @classmethod
    def beside(cls, task: Task, evidence: Evidence) -> Self | None:
        if type(task) is not Segmentation or task.axis is None:
            return None
        rows = evidence.rows(task.outputs[0], task.axis)
        is_settled = evidence.forced or evidence.describes("SemanticSegmentation")
        if is_settled or rows.shape[1] == 1 or not (_leave_pixels_empty(rows) or _overlap(rows)):
            return None
        basis = (
            f"{task.outputs[0]!r} may hold rival classes or masks that overlap, so both were "
            "judged (--task segmentation or masks settles it)"
        )
        return cls(task.outputs, basis, task.axis, image=task.image)


def _leave_pixels_empty(logits: Array) -> bool:
    return bool((logits.max(1) < 0).mean() > _EMPTY_SHARE and not is_distribution(np.exp(logits)))


def _overlap(logits: Array) -> bool:
    """Most are far below 0, and yet some pixels have several above it."""
    return bool(
        np.median(logits) < _CLEARLY_OFF and ((logits > 0).sum(1) > 1).mean() > _OVERLAPPING
    )


def _are_masks(logits: Array, *, is_named: bool) -> bool:
    """Rivals have a clear winner even where every logit is low."""
    if not _leave_pixels_empty(logits):
        return False
    empty = np.sort(logits[logits.max(1) < 0], 1)
    if is_named and (logits.shape[1] == 1 or np.median(empty[:, -1]) < _CLEARLY_OFF):
        return True
    if logits.shape[1] == 1:
        return False
    return bool(np.median((empty[:, -1] - empty[:, -2]) / -empty[:, -1]) < _NEAR_TIE)
