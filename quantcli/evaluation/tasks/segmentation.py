"""Segmentation: the IoU of each class's pixels over the whole set, averaged over the classes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import (
    as_logits,
    choices,
    chosen_from,
    is_distribution,
    logit_noise,
    two_classes,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, picture, with_mask

_NAMES = re.compile("seg|mask|logit|class|label", re.IGNORECASE)
_TEMPERATURE, _MOST_VALUES = 2, 1 << 18
# Of the second largest class. A class of a few pixels would turn the mean on one of them.
_SMALLEST_CLASS = 0.01


@dataclass(frozen=True)
class Segmentation(Task):
    axis: int | None = 1  # of the classes; None: the output holds class numbers, or one score
    probabilities: bool = False
    image: str | None = None

    name = "segmentation"
    measure = "mean IoU"
    good, broken, samples_wanted = 95, 75, 64

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        if not (evidence.image or evidence.forced):
            return None
        for name, array in evidence.arrays("fiub"):
            if (
                array.ndim not in (3, 4)
                or not array.size
                or sum(n > 1 for n in array.shape[1:]) < 2
            ):
                continue
            if array.dtype.kind != "f":
                if evidence.forced or {"ArgMax", "Greater"} & evidence.ending(name):
                    return cls((name,), "it gives each pixel a class", None, image=evidence.image)
                continue
            channels_first = not evidence.image or evidence.batches[0][evidence.image].shape[1] <= 4
            axis = None if array.ndim == 3 else 1 if channels_first else 3
            scores = array[..., None] if axis is None else np.moveaxis(array, axis, -1)
            binary = scores.shape[-1] == 1
            probabilities = evidence.last(name) == "Sigmoid" if binary else is_distribution(scores)
            # A depth or matting map ends in a Sigmoid too, but is seldom near 0 or 1.
            decided = not binary or (np.abs(scores - 0.5) > 0.4).mean() > 0.8
            if evidence.forced:
                basis = "--task says so"
            elif evidence.describes("SemanticSegmentation"):
                basis = "its config says so"
            elif probabilities and decided and (axis or binary) and min(scores.shape[1:3]) > 1:
                basis = "it gives each pixel a probability"
            elif axis and _NAMES.search(name):
                basis = f"its output is a map called {name!r}"
            else:
                continue
            return cls((name,), basis, axis, probabilities, evidence.image)
        return None

    def on_scores(self, model: ir.Model) -> Self:
        if not (source := chosen_from(model, self.outputs[0])):
            return self
        name, axis, probabilities = source
        return replace(self, outputs=(name, *self.outputs), axis=axis, probabilities=probabilities)

    def score(self, run: Run) -> Scored:
        outputs = run.pair(self.outputs[0])
        wanted, found = (self._classes(side).reshape(len(side), -1) for side in outputs)
        classes = int(max(wanted.max(initial=0), found.max(initial=0))) + 1
        shared, either = np.zeros((2, len(wanted), classes))
        for row, (ours, theirs) in enumerate(zip(wanted, found, strict=True)):
            shared[row] = np.bincount(ours[ours == theirs], minlength=classes)
            either[row] = np.bincount(np.append(ours, theirs), minlength=classes) - shared[row]
        if outputs[0].dtype.kind != "f":  # changed choices grow with the noise's amplitude
            noise, signal = (
                float(np.count_nonzero(wanted != found) ** 2 / wanted.size),
                float(wanted.size),
            )
        else:
            scores = [self._scores(side) for side in outputs]
            step = max(1, math.isqrt(scores[0].size // _MOST_VALUES))
            rows = (side[:, ::step, ::step].reshape(-1, side.shape[-1]) for side in scores)
            ours, theirs = (as_logits(side, self.probabilities) for side in rows)
            noise, signal = logit_noise(ours, theirs, _TEMPERATURE)
        return Scored(either - shared, either, noise, signal)

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        classes = max(s.totals.shape[1] for s in scored)
        errors, totals = (
            np.concatenate([np.pad(a, [(0, 0), (0, classes - a.shape[1])]) for a in arrays])
            for arrays in zip(*((s.errors, s.totals) for s in scored), strict=True)
        )
        areas = totals.sum(0)
        if np.count_nonzero(areas) < 2:
            return None  # with nothing but background, any model would agree
        large = areas >= _SMALLEST_CLASS * np.sort(areas)[-2]
        return ErrorRate.of(errors[:, large], totals[:, large], counted=True)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        image = picture(run.batch[self.image][sample]) if self.image else None
        maps = (self._classes(side)[sample].squeeze() for side in run.pair(self.outputs[0]))
        wanted, found = (View("", with_mask(image, classes)) for classes in maps)
        return wanted, found

    def _scores(self, output: Array) -> Array:
        scores = output[..., None] if self.axis is None else np.moveaxis(output, self.axis, -1)
        return two_classes(scores, self.probabilities) if scores.shape[-1] == 1 else scores

    def _classes(self, output: Array) -> Array:
        if output.dtype.kind != "f":
            return output.astype(np.intp).clip(0, np.iinfo(np.uint16).max)
        scores = self._scores(output)
        return choices(scores, broken=scores.shape[-1])
