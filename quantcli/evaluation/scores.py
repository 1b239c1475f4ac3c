"""The scores of every part of a model's outputs, gathered a batch at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.output_errors import answers_among
from quantcli.evaluation.parts import Claim, PartScore
from quantcli.evaluation.scorers import CacheScorer, Scorer, TaskScorer, ValueScorer
from quantcli.evaluation.tasks.task import Run
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.evaluation.values import BESIDE_A_TASK

_SIDE_SHARE = 0.25  # of the loss, for outputs beside the task's that hold no answers to count


class Scores:
    """Every output that no task covers gets a `ValueScorer`, so none can go unjudged."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.samples = 0
        self.of_tasks = [TaskScorer(task) for task in criteria.tasks]
        self._of_values: dict[str, ValueScorer] = {}
        self._of_unread = [ValueScorer(claim, BESIDE_A_TASK) for claim in criteria.unread]
        self._of_caches = [CacheScorer()] if criteria.judges_caches else []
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
        with np.errstate(all="ignore"):
            return {scorer: scorer.add(run) for scorer in self._scorers()}

    def parts(self) -> list[tuple[Scorer, PartScore]]:
        """The first is the answer that the user acts on: with no task, the worst output's."""
        with np.errstate(all="ignore"):
            parts = [(scorer, part) for scorer in self._scorers() for part in scorer.parts()]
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

    def _scorers(self) -> list[Scorer]:
        return [*self.of_tasks, *self._of_values.values(), *self._of_unread, *self._of_caches]

    def _value_scorer(self, output: str) -> ValueScorer:
        readers = [task for task in self.criteria.tasks if output in task.outputs]
        if self._is_own(output):
            readers = [self.criteria.task]
        measure = next(filter(None, (task.measure_of_values for task in readers)), BESIDE_A_TASK)
        return ValueScorer(Claim(output), measure, is_sorted=output in self.criteria.sorted_outputs)

    def _is_own(self, output: str) -> bool:
        task = self.criteria.task
        own = [self.criteria.unsorted_sources.get(name, name) for name in task.outputs]
        return isinstance(task, Tensor) and (not own or output in own)

    def _own_values(self) -> list[ValueScorer]:
        return [scorer for name, scorer in self._of_values.items() if self._is_own(name)]

    def _beside(self) -> Iterator[tuple[Scorer, float]]:
        """What judges other outputs than the task's own, with its share of the loss."""
        read = {
            name for task in self.criteria.tasks if task.role == "required" for name in task.outputs
        }
        for of_unread in self._of_unread:
            yield of_unread, _SIDE_SHARE
        for of_task in self.of_tasks:
            if of_task is not self.main and of_task.task.role == "required":
                yield of_task, 1 if of_task.task.counted else _SIDE_SHARE
        for output, of_values in self._of_values.items():
            if not self._is_own(output) and output not in read and not of_values.is_discrete:
                yield of_values, _SIDE_SHARE


def _rank(part: PartScore) -> float:
    """The lowest score first, and last those that have none."""
    return part.rate.score if part.rate else 101


def _worst_loss(scorers: Sequence[ValueScorer]) -> float | None:
    """Changed values jump, so floats speak if there are any."""
    smooth = [scorer for scorer in scorers if not scorer.is_discrete] or scorers
    losses = [scorer.loss() for scorer in smooth]
    return max((loss for loss in losses if loss is not None), default=None)
