"""No known task, and regression. Neither reads an output: evaluation/values.py judges them."""

from dataclasses import dataclass
from typing import Self

from quantcli.evaluation.parts import Measure
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.task import Task


@dataclass(frozen=True)
class Tensor(Task):
    outputs: tuple[str, ...] = ()
    basis: str = "no task was recognised (--task names one)"

    name = "tensor"
    measure = "of the worst output's signal kept"
    good = 95
    broken = 80
    least_samples = 4
    samples_wanted = 16
    counted = False

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        if not evidence.forced:
            return None
        return cls(tuple(evidence.outputs[0]), FORCED)

    @property
    def measure_of_values(self) -> Measure:
        return self.part(None).measure


@dataclass(frozen=True)
class Regression(Tensor):
    name = "regression"
    measure = "of the predictions' spread kept"
    least_samples = 16
    samples_wanted = 64

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        if not evidence.forced and evidence.problem_type != "regression":
            return None
        # Hidden states may stand beside the predictions, and are far larger.
        arrays = sorted(evidence.arrays(), key=lambda item: item[1].size)
        if not arrays:
            return None
        return cls((arrays[0][0],), FORCED if evidence.forced else "its config says so")
