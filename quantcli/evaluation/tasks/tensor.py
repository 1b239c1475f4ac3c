"""No known task: the error of the worst output's values. `Comparison` keeps those for any task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import Evidence, as_array, ending_nodes
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, numbers
from quantcli.graph.edit import name_of


@dataclass(frozen=True)
class Tensor(Task):
    outputs: tuple[str, ...] = ()
    basis: str = "no task was recognised (--task names one)"

    name = "tensor"
    measure = "of the worst output's signal kept"
    good, broken, samples_wanted = 95, 80, 16
    counted = False

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self:
        return cls(basis="--task says so") if evidence.forced else cls()

    def score(self, run: Run) -> Scored:
        """A whole batch is one sample, and these errors only say which are the worst."""
        errors = [
            np.nan_to_num(np.square(b - a).sum() / np.square(a).sum(), nan=0)
            for a, b in _pairs(run)
        ]
        worst = min(max(errors, default=0), RUINED)
        return Scored(np.array([worst]), np.ones(1), worst, 0)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        for wanted, found in _pairs(run):
            worst = np.argsort(-np.abs(found - wanted))
            return View(numbers(wanted[worst])), View(numbers(found[worst]))
        return View(""), View("")


def _pairs(run: Run) -> Iterator[tuple[Array, Array]]:
    for name, value in run.wanted.items():
        wanted, found = as_array(value), as_array(run.found.get(name))
        if (
            wanted is not None
            and found is not None
            and wanted.shape == found.shape
            and wanted.dtype.kind in "fiu"
        ):
            yield wanted.astype(np.float64).ravel(), found.astype(np.float64).ravel()


def sorted_outputs(model: ir.Model) -> frozenset[str]:
    """Outputs whose rows a TopK has put in order, so that near ties swap places."""
    names = map(name_of, model.graph.outputs)
    return frozenset(k for k in names if any(n.op_type == "TopK" for n in ending_nodes(model, k)))


def matched_rows(wanted: Array, found: Array) -> tuple[Array, Array]:
    """The leading rows, each beside its nearest. The last quarter may lose out to near misses."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    wanted, matched = wanted[:, : -(-3 * wanted.shape[1] // 4)], []
    for ours, theirs in zip(wanted, found, strict=True):
        a, b = (
            np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float32)).astype(np.float64)
            for rows in (ours, theirs)
        )
        distances = np.square(b).sum(1) - 2 * a @ b.T
        matched.append(theirs[linear_sum_assignment(distances)[1]])
    return wanted, np.array(matched)
