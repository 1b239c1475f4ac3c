"""Ranking: the share of pairs of samples that keep their order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Measure
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.values import BESIDE_A_TASK
from quantcli.evaluation.views import View

_MOST_RIVALS = 1024  # that each sample is compared with


@dataclass(frozen=True)
class Ranking(Task):
    declared: bool = True  # by the user

    name = "ranking"
    measure = "pairs kept in order"
    good = 97
    broken = 85
    least_samples = 16
    samples_wanted = 128

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays():
            if not array.ndim or array.shape[1:] not in ((), (1,)):
                continue
            if evidence.forced:
                return cls((name,), FORCED)
            if evidence.ids:
                basis = "it gives each text one score, which is judged as a rank and as a quantity"
                return cls((name,), basis, declared=False)
        return None

    @property
    def measure_of_values(self) -> Measure | None:
        return None if self.declared else BESIDE_A_TASK

    def score(self, run: Run) -> Scored:
        """Order belongs to the whole set, so here the errors only say which samples to show."""
        scores = np.array([side.ravel() for side in run.pair(self.outputs[0])], np.float64)
        moved = np.nan_to_num(np.abs(scores[1] - scores[0]), nan=np.inf)
        return Scored(moved, np.ones(len(moved)), min(float(moved @ moved), RUINED), 0, scores)

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        wanted, found = np.concatenate([batch.kept for batch in scored], 1)
        errors = np.zeros(len(wanted))
        totals = np.zeros(len(wanted))
        for rival in range(0, len(wanted), math.ceil(len(wanted) / _MOST_RIVALS)):
            order = np.sign(wanted - wanted[rival])
            is_ordered = np.abs(order) == 1
            totals += is_ordered
            errors += is_ordered & (np.sign(found - found[rival]) != order)
        rate = ErrorRate.of(errors, totals, counted=True)
        # Each pair has two samples, so a sample moves the rate twice as far as its own share.
        return rate and replace(rate, variance=4 * rate.variance, step=2 * rate.step)

    def loss(self, scored: Sequence[Scored]) -> float | None:
        wanted, found = np.concatenate([batch.kept for batch in scored], 1)
        if not wanted.var() > 0:
            return None
        return min(RUINED, float(np.var(found - wanted) / wanted.var()))

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = (View(f"{side.ravel()[sample]:.4g}") for side in run.pair(self.outputs[0]))
        return wanted, found
