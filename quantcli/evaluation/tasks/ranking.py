"""Ranking: the share of pairs of samples that keep their order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View

_MOST_RIVALS = 1024  # that each sample is compared with


@dataclass(frozen=True)
class Ranking(Task):
    name = "ranking"
    measure = "pairs kept in order"
    good, broken, samples_wanted = 97, 85, 128

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays():
            if array.ndim and array.shape[1:] in ((), (1,)) and (evidence.ids or evidence.forced):
                basis = "--task says so" if evidence.forced else "it gives each text one score"
                return cls((name,), basis)
        return None

    def score(self, run: Run) -> Scored:
        """Order belongs to the whole set, so here the errors only say which samples to show."""
        scores = np.array([side.ravel() for side in run.pair(self.outputs[0])], np.float64)
        moved = np.nan_to_num(np.abs(scores[1] - scores[0]), nan=np.inf)
        return Scored(moved, np.ones(len(moved)), min(float(moved @ moved), RUINED), 0, scores)

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        scores = np.concatenate([s.kept for s in scored], 1)
        rivals = scores[:, :: -(-scores.shape[1] // _MOST_RIVALS)]
        errors, totals = np.zeros((2, scores.shape[1]))
        for wanted, found in rivals.T:
            order = np.sign(scores[0] - wanted)
            totals += np.abs(order) == 1
            errors += (np.abs(order) == 1) & (np.sign(scores[1] - found) != order)
        rate = ErrorRate.of(errors, totals, counted=True)
        # Each pair has two samples, so a sample moves the rate twice as far as its own share.
        return rate and replace(rate, variance=4 * rate.variance, step=2 * rate.step)

    def loss(self, scored: Sequence[Scored]) -> float | None:
        wanted, found = np.concatenate([s.kept for s in scored], 1)
        return (
            min(RUINED, float(np.var(found - wanted) / wanted.var())) if wanted.var() > 0 else None
        )

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = (View(f"{side.ravel()[sample]:.4g}") for side in run.pair(self.outputs[0]))
        return wanted, found
