"""Detection: the share of both models' boxes that the other model finds too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim, PartScore
from quantcli.evaluation.tasks.detection.aspects import Aspect, aspects_of
from quantcli.evaluation.tasks.detection.head import Boxes, Head
from quantcli.evaluation.tasks.detection.layouts import find_head
from quantcli.evaluation.tasks.detection.matching import (
    box_noise,
    detections,
    expected_misses,
    partners,
    unmatched,
)
from quantcli.evaluation.tasks.detection.sketch import Sketch
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.task import Run, Scored, Task, loss_of
from quantcli.evaluation.views import View

# A box whose score wavers about the threshold is not lost: its match may score this share of it.
_NEAR_THRESHOLD = 0.8
_LOSS_AT_GOOD = 1e-3  # of boxes that are just good; an aspect that is just good adds as much


class _Image(NamedTuple):
    boxes: int  # of the float model
    other_boxes: int
    lost: int
    added: int
    aspects: list[Scored]


@dataclass(frozen=True)
class Detection(Task):
    head: Head
    aspects: tuple[Aspect, ...] = ()
    image: str | None = None
    names: Mapping[int, str] = field(default_factory=dict)

    name = "detection"
    measure = "boxes matched"
    good = 97
    broken = 75
    samples_wanted = 200
    needs_same_shapes = False

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        head = find_head(evidence) if evidence.image or evidence.forced else None
        if head is None:
            return None
        aspects = aspects_of(evidence, head)
        outputs = tuple(dict.fromkeys(claim.output for claim in _all_claims(head, aspects)))
        return cls(outputs, head.description, head, aspects, evidence.image, evidence.class_names)

    @property
    def claims(self) -> tuple[Claim, ...]:
        return _all_claims(self.head, self.aspects)

    def score(self, run: Run) -> Scored:
        images = []
        noise = 0.0
        signal = 0.0
        expected = 0.0
        for wanted, found in self._candidates(run):
            images.append(self._compare(wanted, found, self._image_size(run)))
            lost_noise, own_signal = box_noise(wanted, found)
            added_noise, _ = box_noise(found, wanted)
            noise += lost_noise + added_noise
            signal += 2 * own_signal
            expected += expected_misses(wanted, found) + expected_misses(found, wanted)
        errors = np.array([image.lost + image.added for image in images])
        totals = np.array([image.boxes + image.other_boxes for image in images])
        return Scored(errors, totals, noise, signal, images, expected)

    def part(self, rate: ErrorRate | None) -> PartScore:
        return PartScore(self.head.claims, super().part(rate).measure, rate)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        return [part for aspect in self.aspects for part in self._parts_of(aspect, scored)]

    def loss(self, scored: Sequence[Scored]) -> float | None:
        loss = loss_of(scored)
        if loss is None:
            return None
        for aspect in self.aspects:
            parts = self._parts_of(aspect, scored) if aspect.in_loss else []
            lowest = min((part.rate.score for part in parts if part.rate), default=100)
            share_of_limit = (100 - lowest) / (100 - aspect.measure.good)
            loss += _LOSS_AT_GOOD * share_of_limit ** (1 if aspect.linear else 2)
        return loss

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        images: list[_Image] = [image for batch in scored for image in batch.kept]
        return {
            "boxes from the float model": sum(image.boxes for image in images),
            "boxes lost": sum(image.lost for image in images),
            "boxes added": sum(image.added for image in images),
        }

    def badness(self, scored: Scored) -> Array:
        """An image may keep its boxes and lose their masks."""
        shares = super().badness(scored)
        for number, image in enumerate(scored.kept):
            for aspect in image.aspects:
                shares[number] += super().badness(aspect)[0]
        return shares

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = map(detections, self._candidates(run)[sample])
        in_pixels = max(side.corners.max(initial=0) for side in (wanted, found)) > 2

        def view(boxes: Boxes) -> View:
            names = [self.names.get(int(number), int(number)) for number in boxes.classes]
            labels = [
                f"{name} {score:.2f}" for name, score in zip(names, boxes.scores, strict=True)
            ]
            words = zip(labels, *(aspect.describe(boxes) for aspect in self.aspects), strict=True)
            text = ", ".join(map("".join, words)) or "no boxes"
            if self.image is None:
                return View(text)
            sketch = Sketch(run.batch[self.image][sample], labels, in_pixels=in_pixels)
            for aspect in self.aspects:
                aspect.draw(sketch, boxes)
            return View(text, sketch.image)

        return view(wanted), view(found)

    def _candidates(self, run: Run) -> list[tuple[Boxes, Boxes]]:
        images = sample_count(run.batch)
        wanted = self.head.candidates(run.wanted, images)
        found = self.head.candidates(run.found, images)
        return list(zip(wanted, found, strict=True))

    def _compare(self, wanted: Boxes, found: Boxes, image_size: Array | None) -> _Image:
        ours = detections(wanted, _NEAR_THRESHOLD)
        theirs = detections(found, _NEAR_THRESHOLD)
        sure = ours[ours.scores > self.head.threshold]
        pairs = partners(sure, found)
        return _Image(
            boxes=len(sure),
            other_boxes=int((theirs.scores > self.head.threshold).sum()),
            lost=unmatched(ours, theirs),
            added=unmatched(theirs, ours),
            aspects=[aspect.score(*pairs, image_size) for aspect in self.aspects],
        )

    def _parts_of(self, aspect: Aspect, scored: Sequence[Scored]) -> list[PartScore]:
        place = self.aspects.index(aspect)
        return aspect.parts([image.aspects[place] for batch in scored for image in batch.kept])

    def _image_size(self, run: Run) -> Array | None:
        if self.image is None:
            return None
        shape = run.batch[self.image].shape
        height, width = shape[2:] if shape[1] <= 4 else shape[1:3]
        return np.array([width, height])


def _all_claims(head: Head, aspects: Sequence[Aspect]) -> tuple[Claim, ...]:
    of_aspects = [claim for aspect in aspects for claim in aspect.claims]
    return tuple(dict.fromkeys([*head.claims, *of_aspects]))
