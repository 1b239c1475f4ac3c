"""The scores of every part of a model's outputs, gathered a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.output_errors import answers_among, as_rows, mismatch, tensors_in
from quantcli.evaluation.parts import Claim, Measure, PartScore, Role
from quantcli.evaluation.sorted_rows import matched_rows
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.evaluation.values import BESIDE_A_TASK, SAME_VALUES, ChangedValues, ValueErrors
from quantcli.evaluation.views import View, numbers
from quantcli.graph.signature import without_padding

_SIDE_SHARE = 0.25  # of the loss, for outputs beside the task's that hold no answers to count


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
    """Judges one output numerically."""

    def __init__(self, output: str, measure: Measure, *, is_sorted: bool) -> None:
        self.output = output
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
            return [PartScore((Claim(self.output),), measure, None, role)]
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


class Scores:
    """Every output that no task covers gets a `ValueScorer`, so none can go unjudged."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.samples = 0
        self.of_tasks = [TaskScorer(task) for task in criteria.tasks]
        self._of_values: dict[str, ValueScorer] = {}
        self._covered = criteria.covered

    @property
    def main(self) -> TaskScorer | None:
        """None if the model's own task is judged numerically."""
        return None if isinstance(self.criteria.task, Tensor) else self.of_tasks[0]

    def add(self, run: Run, samples: int | None = None) -> dict[Scorer, Array]:
        """`samples` is how many of the run's count as evidence, if not all."""
        self.samples += sample_count(run.batch) if samples is None else samples
        for output in answers_among(run.wanted):
            if output not in self._covered and output not in self._of_values:
                self._of_values[output] = self._value_scorer(output)
        scorers: list[Scorer] = [*self.of_tasks, *self._of_values.values()]
        with np.errstate(all="ignore"):
            return {scorer: scorer.add(run) for scorer in scorers}

    def parts(self) -> list[tuple[Scorer, PartScore]]:
        """The first is the answer that the user acts on: with no task, the worst output's."""
        scorers: list[Scorer] = [*self.of_tasks, *self._of_values.values()]
        with np.errstate(all="ignore"):
            parts = [(scorer, part) for scorer in scorers for part in scorer.parts()]
        if self.main is None:
            own = self._own_values()
            parts.sort(key=lambda entry: _rank(entry[1]) if entry[0] in own else np.inf)
        return parts[:1] + [entry for entry in parts[1:] if entry[1].counts]

    def loss(self) -> float | None:
        """Smooth, and about a sum over the quantized layers."""
        with np.errstate(all="ignore"):
            own = self.main.loss() if self.main else _worst_loss(self._own_values())
            beside = [share * (scorer.loss() or 0) for scorer, share in self._beside()]
        if own is None:
            return max(beside, default=None) or None
        return own + max(beside, default=0)

    def noises(self) -> list[float]:
        """Each batch's part in the loss of the model's own task."""
        own: Sequence[Scorer] = [self.main] if self.main else self._own_values()
        return [max(noises) for noises in zip(*(scorer.noises for scorer in own), strict=False)]

    def _value_scorer(self, output: str) -> ValueScorer:
        task = self.criteria.task
        measure = task.part(None).measure if self._is_own(output) else BESIDE_A_TASK
        return ValueScorer(output, measure, is_sorted=output in self.criteria.sorted_outputs)

    def _is_own(self, output: str) -> bool:
        task = self.criteria.task
        return isinstance(task, Tensor) and (not task.outputs or output in task.outputs)

    def _own_values(self) -> list[ValueScorer]:
        return [scorer for name, scorer in self._of_values.items() if self._is_own(name)]

    def _beside(self) -> Iterator[tuple[Scorer, float]]:
        """What judges other outputs than the task's own, with its share of the loss."""
        own = set(self.criteria.task.outputs) - self.criteria.unread
        for of_task in self.of_tasks:
            if of_task is not self.main and of_task.task.role == "required":
                yield of_task, 1 if of_task.task.counted else _SIDE_SHARE
        for output, of_values in self._of_values.items():
            if not self._is_own(output) and output not in own and not of_values.is_discrete:
                yield of_values, _SIDE_SHARE


def _rank(part: PartScore) -> float:
    """The lowest score first, and last those that have none."""
    return part.rate.score if part.rate else 101


def _worst_loss(scorers: Sequence[ValueScorer]) -> float | None:
    """Changed values jump, so floats speak if there are any."""
    smooth = [scorer for scorer in scorers if not scorer.is_discrete] or scorers
    losses = [scorer.loss() for scorer in smooth]
    return max((loss for loss in losses if loss is not None), default=None)
