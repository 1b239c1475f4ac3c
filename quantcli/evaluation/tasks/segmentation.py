"""Segmentation of images or volumes: the mean of the classes' IoUs over the whole set."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim, Measure, PartScore
from quantcli.evaluation.tasks.evidence import FORCED, Evidence, image_input, is_unit
from quantcli.evaluation.tasks.logits import (
    as_logits,
    choices,
    chosen_from,
    is_distribution,
    logit_noise,
    two_classes,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, enlarged, picture, with_mask

MAP_NAMES = re.compile("seg|mask|logit|class|label", re.IGNORECASE)
TEMPERATURE = 2
_MOST_VALUES = 1 << 18  # of a batch, for the loss
# A class of a few pixels would turn the mean on one of them. So a class counts if it has this
# share of the second largest's area, or if it keeps turning up, as a small lesion does.
_SMALLEST_CLASS = 0.01
_RECURRING_SHARE = 0.25  # of the samples
_FEWEST_SAMPLES = 3
_FEWEST_PIXELS = 100
_LEAST_BACKGROUND = 0.6  # of the pixels, in class 0
_WORST_CLASS = Measure("IoU of the worst class", good=50, broken=0)


@dataclass(frozen=True)
class Segmentation(Task):
    axis: int | None = 1  # of the classes; None: the output holds class numbers, or one score
    probabilities: bool = False
    image: str | None = None  # or the volume

    name = "segmentation"
    measure = "mean IoU"
    good = 95
    broken = 75
    least_samples = 4
    samples_wanted = 64

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        image = source_of(evidence)
        if not (image or evidence.forced):
            return None
        for name, array in maps_in(evidence, "fiub"):
            if array.dtype.kind != "f":
                if evidence.forced or {"ArgMax", "Greater"} & evidence.ending(name):
                    return cls((name,), "it gives each pixel a class", None, image=image)
                continue
            axis = class_axis(evidence, array)
            scores = classes_last(array, axis)
            binary = scores.shape[-1] == 1
            probabilities = evidence.last(name) == "Sigmoid" if binary else is_distribution(scores)
            is_flat = min(scores.shape[1:3]) == 1
            if evidence.forced:
                basis = FORCED
            elif evidence.describes("SemanticSegmentation"):
                basis = "its config says so"
            elif probabilities and not is_flat and (are_decided(scores) if binary else axis):
                basis = "it gives each pixel a probability"
            elif axis and MAP_NAMES.search(name):
                basis = f"its output is a map called {name!r}"
            else:
                continue
            # One map from 0 to 1 would be all foreground if it were read as logits.
            return cls((name,), basis, axis, probabilities or (binary and is_unit(scores)), image)
        return None

    @property
    def claims(self) -> tuple[Claim, ...]:
        return (Claim(self.outputs[0], axis=self.axis),)

    def on_scores(self, model: ir.Model) -> Self:
        source = chosen_from(model, self.outputs[0])
        if source is None:
            return self
        outputs = (source.scores, *self.outputs)
        return replace(self, outputs=outputs, axis=source.axis, probabilities=source.probabilities)

    def score(self, run: Run) -> Scored:
        outputs = run.pair(self.outputs[0])
        wanted, found = (self._classes(side).reshape(len(side), -1) for side in outputs)
        classes = int(max(wanted.max(initial=0), found.max(initial=0))) + 1
        shared = np.zeros((len(wanted), classes))
        either = np.zeros((len(wanted), classes))
        for row, (ours, theirs) in enumerate(zip(wanted, found, strict=True)):
            shared[row] = np.bincount(ours[ours == theirs], minlength=classes)
            either[row] = np.bincount(np.append(ours, theirs), minlength=classes) - shared[row]
        if outputs[0].dtype.kind != "f":  # changed choices grow with the noise's amplitude
            changed = np.count_nonzero(wanted != found)
            return Scored(either - shared, either, float(changed**2 / wanted.size), wanted.size)
        ours, theirs = (
            as_logits(some_pixels(self._scores(side)), self.probabilities) for side in outputs
        )
        return Scored(either - shared, either, *logit_noise(ours, theirs, TEMPERATURE))

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        errors, totals = by_class(scored)
        if np.count_nonzero(totals.sum(0)) < 2:
            return None  # with nothing but background, any model would agree
        return mean_iou(errors, totals, usual_area=np.sort(totals.sum(0))[-2])

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        """One class of many, or a small one, can be lost with little harm to the mean."""
        errors, totals = by_class(scored)
        recurring = np.flatnonzero(_recur(totals, share=0))
        if len(recurring) < 2:
            return []
        worst = recurring[(errors.sum(0)[recurring] / totals.sum(0)[recurring]).argmax()]
        rate = ErrorRate.of(errors[:, worst], totals[:, worst], counted=True)
        return [PartScore(self.claims, _WORST_CLASS, rate, "possible")]

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        maps = [self._classes(side)[sample].squeeze() for side in run.pair(self.outputs[0])]
        pixels = run.batch[self.image][sample] if self.image else None
        text = ""
        if maps[0].ndim == 3:
            depth = int((maps[0] != maps[1]).sum((1, 2)).argmax())
            text = f"slice {depth}"
            pixels = _slice_of(pixels, depth / len(maps[0]))
            maps = [classes[depth] for classes in maps]
        image = None if pixels is None else enlarged(picture(pixels))
        wanted, found = (View(text, with_mask(image, np.atleast_2d(side))) for side in maps)
        return wanted, found

    def _scores(self, output: Array) -> Array:
        scores = classes_last(output, self.axis)
        return two_classes(scores, self.probabilities) if scores.shape[-1] == 1 else scores

    def _classes(self, output: Array) -> Array:
        if output.dtype.kind != "f":
            return output.astype(np.intp).clip(0, np.iinfo(np.uint16).max)
        scores = self._scores(output)
        return choices(scores, broken=scores.shape[-1])


@dataclass(frozen=True)
class PossibleSegmentation(Segmentation):
    """A map that nothing explains, whose largest channel draws a background and things on it.

    Those may be small, so that their loss hardly shows in the map's values.
    """

    measure = "mean IoU, if its channels are classes"
    good = 80
    broken = 40
    role = "possible"

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        image = source_of(evidence)
        if image is None:
            return None
        for name, array in maps_in(evidence, "f"):
            task = cls((name,), "", class_axis(evidence, array), image=image)
            if task.axis is None or not (array < 0).any():
                continue
            classes = task._classes(array)
            pixels = evidence.batches[0][image]
            if pixels.ndim != array.ndim:
                continue
            is_full_size = classes.shape == classes_last(pixels, task.axis).shape[:-1]
            if is_full_size and (classes == 0).mean() > _LEAST_BACKGROUND:
                return task
        return None


def source_of(evidence: Evidence) -> str | None:
    return evidence.image or image_input(evidence.batches[0], rank=5)


def maps_in(evidence: Evidence, kinds: str) -> list[tuple[str, Array]]:
    return [
        (name, array)
        for name, array in evidence.arrays(kinds)
        if array.ndim in (3, 4, 5) and array.size and sum(n > 1 for n in array.shape[1:]) >= 2
    ]


def class_axis(evidence: Evidence, array: Array) -> int | None:
    """Where the input has its channels; None if the output has no axis to spare."""
    source = source_of(evidence)
    if source is None:
        return None if array.ndim == 3 else 1
    pixels = evidence.batches[0][source]
    if array.ndim < pixels.ndim:
        return None
    return 1 if pixels.shape[1] <= 4 else array.ndim - 1


def classes_last(output: Array, axis: int | None) -> Array:
    return output[..., None] if axis is None else np.moveaxis(output, axis, -1)


def some_pixels(scores: Array) -> Array:
    """As [pixels, classes], from an even grid."""
    step = max(1, math.isqrt(scores.size // _MOST_VALUES))
    return scores[:, ::step, ::step].reshape(-1, scores.shape[-1])


def are_decided(probabilities: Array) -> bool:
    """A depth or matting map ends in a Sigmoid too, but is seldom near 0 or 1."""
    return bool((np.abs(probabilities - 0.5) > 0.4).mean() > 0.8)


def by_class(scored: Sequence[Scored]) -> tuple[Array, Array]:
    """Errors and totals as [samples, classes]. A batch may lack the last classes."""
    classes = max(batch.totals.shape[1] for batch in scored)

    def joined(tables: list[Array]) -> Array:
        return np.concatenate([np.pad(a, [(0, 0), (0, classes - a.shape[1])]) for a in tables])

    return joined([batch.errors for batch in scored]), joined([batch.totals for batch in scored])


def _recur(totals: Array, share: float) -> Array:
    samples = np.count_nonzero(totals, axis=0)
    often: Array = samples >= max(_FEWEST_SAMPLES, share * len(totals))
    return often & (totals.sum(0) >= _FEWEST_PIXELS)


def mean_iou(errors: Array, totals: Array, usual_area: float) -> ErrorRate | None:
    counted = (totals.sum(0) >= _SMALLEST_CLASS * usual_area) | _recur(totals, _RECURRING_SHARE)
    return ErrorRate.of(errors[:, counted], totals[:, counted], counted=True)


def _slice_of(volume: Array | None, depth: float) -> Array | None:
    """A sample's first channel at that share of its depth, as an image of one channel."""
    if volume is None or volume.ndim != 4:
        return volume
    voxels = volume[0] if len(volume) <= 4 else volume[..., 0]
    return voxels[None, round(depth * len(voxels))]
