"""What gathers the score of one task, of one output's values, or of the caches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.output_errors import answers_among, as_rows, mismatch, tensors_in
from quantcli.evaluation.parts import Claim, Measure, PartScore, Role
from quantcli.evaluation.sorted_rows import matched_rows
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.values import SAME_VALUES, ChangedValues, ValueErrors
from quantcli.evaluation.views import View, numbers
from quantcli.graph.signature import without_padding

_CACHES = Measure("cosine of the worst key/value cache", good=70, broken=0, counted=False)


class Scorer(Protocol):
    """Judges some of the outputs."""

    noises: list[float]  # each batch's part in the loss

    def add(self, run: Run) -> Array:
        """Gives how bad each sample is, for choosing the worst."""

    def parts(self) -> list[PartScore]: ...

    def loss(self) -> float | None: ...

    def show(self, run: Run, sample: int) -> tuple[View, View]: ...


class TaskScorer:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.scored: list[Scored] = []
        self.noises: list[float] = []
        self._is_comparable = True

    def add(self, run: Run) -> Array:
        self._is_comparable = self._is_comparable and self._can_compare(run)
        if not self._is_comparable:
            self.scored.clear()
            self.noises.append(0)
            return np.zeros(0)
        self.scored.append(self.task.score(run))
        self.noises.append(float(self.scored[-1].noise))
        return self.task.badness(self.scored[-1])

    def parts(self) -> list[PartScore]:
        if not self.scored:
            return [replace(self.task.part(None), claims=self.task.claims)]
        own = self.task.part(self.task.error_rate(self.scored))
        return [own, *self.task.further_parts(self.scored)]

    def loss(self) -> float | None:
        return self.task.loss(self.scored) if self.scored else None

    def expected_score(self) -> float | None:
        if not self.scored or self.task.error_rate(self.scored) is None:
            return None
        return self.task.expected_score(self.scored)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        return self.task.show(run, sample)

    def _can_compare(self, run: Run) -> bool:
        if not all(name in run.found for name in self.task.outputs):
            return False
        if not self.task.needs_same_shapes:
            return True
        return not any(mismatch(name, run) for name in self.task.outputs)


class ValueScorer:
    """Judges one output, or some of its channels, numerically."""

    def __init__(self, claim: Claim, measure: Measure, *, is_sorted: bool = False) -> None:
        self.claim = claim
        self.output = claim.output
        self.noises: list[float] = []
        self._measure = measure
        self._is_sorted = is_sorted
        self._is_comparable = True
        self._is_empty = True  # in both models, which is no loss
        self._errors: ValueErrors | ChangedValues | None = None

    def add(self, run: Run) -> Array:
        self._is_comparable = self._is_comparable and not mismatch(self.output, run)
        sums = []
        for wanted, found, one_sample in self._pairs(run) if self._is_comparable else ():
            self._is_empty = False
            if self._errors is None:
                self._errors = ValueErrors() if wanted.dtype.kind == "f" else ChangedValues()
            sums.append(self._errors.add(wanted, found, one_sample=one_sample))
        noise, signal = np.concatenate(sums, 1) if sums else np.zeros((2, 0))
        self.noises.append(min(float(np.nan_to_num(noise.sum() / signal.sum())), RUINED))
        return np.nan_to_num(noise / signal.mean()) if sums else noise

    def parts(self) -> list[PartScore]:
        measure = self._measure
        if isinstance(self._errors, ChangedValues):
            measure = SAME_VALUES
        groups = self._errors.groups() if self._errors and self._is_comparable else []
        if not groups:
            is_harmless = self._is_empty and self._is_comparable
            role: Role = "possible" if is_harmless else "required"
            return [PartScore((self.claim,), measure, None, role)]
        if self.claim.channels:
            return [PartScore((self.claim,), measure, groups[0].rate)]
        return [
            PartScore((Claim(self.output, group.channels, group.axis),), measure, group.rate)
            for group in groups
        ]

    def loss(self) -> float | None:
        """Changed values grow with the noise's amplitude, and the loss with its energy."""
        rate = self.parts()[0].rate
        if rate is None:
            return None
        return rate.value if rate.root else rate.value**2

    @property
    def is_discrete(self) -> bool:
        return isinstance(self._errors, ChangedValues)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        """The values that moved most."""
        samples = [
            (ours.ravel(), theirs.ravel())
            for wanted, found, one_sample in self._pairs(run)
            for ours, theirs in (
                [(wanted, found)] if one_sample else zip(wanted, found, strict=True)
            )
        ]
        wanted, found = samples[sample]
        if wanted.dtype.kind in "OUS":
            return View(", ".join(map(str, wanted[:6]))), View(", ".join(map(str, found[:6])))
        moved = np.nan_to_num(np.abs(found.astype(float) - wanted), nan=np.inf)
        worst = np.argsort(-moved, kind="stable")
        return View(f"{self.output}: {numbers(wanted[worst])}"), View(numbers(found[worst]))

    def _pairs(self, run: Run) -> Iterator[tuple[Array, Array, bool]]:
        """Arrays with rows first, and whether all their rows are one sample."""
        real = run.padding.real(self.output)
        samples = sample_count(run.batch)
        for pair in zip(
            *(tensors_in(side[self.output]) for side in (run.wanted, run.found)), strict=True
        ):
            wanted, found = (as_rows(array, run.batch) for array in pair)
            if self.claim.channels:
                wanted = wanted.take(self.claim.channels, self.claim.axis, mode="clip")
                found = found.take(self.claim.channels, self.claim.axis, mode="clip")
            if not wanted.size:
                continue
            if self._is_sorted and wanted.ndim >= 3 and wanted.dtype.kind == "f":
                yield *matched_rows(wanted, found), False
            elif real is not None and len(real) == len(wanted) and wanted.ndim > 2:
                for row in range(len(wanted)):
                    rows = slice(row, row + 1)
                    ours = without_padding(wanted[rows], real[rows])
                    if ours.size:
                        yield ours, without_padding(found[rows], real[rows]), True
            else:
                ours = without_padding(wanted, real)
                yield ours, without_padding(found, real), len(ours) != samples


class CacheScorer:
    """A key/value cache is read by later steps alone, so all that is asked is that it survives."""

    def __init__(self) -> None:
        self.noises: list[float] = []
        self._names: list[str] = []
        self._errors: list[float] = []  # each batch's worst

    def add(self, run: Run) -> Array:
        answers = answers_among(run.wanted)
        self._names = [name for name in run.wanted if name not in answers]
        errors = [_cosine_error(name, run) for name in self._names]
        self._errors.append(max(errors, default=0))
        return np.zeros(0)

    def parts(self) -> list[PartScore]:
        if not self._names:
            return []
        rate = ErrorRate.of(np.array(self._errors), np.ones(len(self._errors)), counted=False)
        return [PartScore(tuple(map(Claim, self._names)), _CACHES, rate)]

    def loss(self) -> float | None:
        return None

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        return View(""), View("")


def _cosine_error(output: str, run: Run) -> float:
    if mismatch(output, run):
        return 1
    errors = [0.0]
    real = run.padding.real(output)
    for pair in zip(tensors_in(run.wanted[output]), tensors_in(run.found[output]), strict=True):
        wanted, found = (without_padding(side, real).astype(np.float64).ravel() for side in pair)
        found = found[np.isfinite(wanted)]
        wanted = wanted[np.isfinite(wanted)]
        if wanted.any():
            cosine = wanted @ found / (np.linalg.norm(wanted) * np.linalg.norm(found))
            errors.append(float(np.fmin(1 - cosine, 1)))
    return max(errors)
