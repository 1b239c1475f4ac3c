"""Which samples are evidence: those that are distinct and finite, and that fitted nothing."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.data.samples import is_by_sample, rows_of, sample_digests
from quantcli.data.split import batch_digest
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.output_errors import answers_among
from quantcli.evaluation.tasks.evidence import as_array
from quantcli.evaluation.tasks.task import Run

# Each ends the sentence "3 samples ...".
COPIES = "were copies"
NOT_FINITE = "had float outputs that are not finite"
FITTED = "also calibrated the model"


class Sifted(NamedTuple):
    run: Run
    rows: Array  # of the batch, that `run` holds
    samples: int  # that count; fewer than the rows where a batch cannot be taken apart
    fitted: bool


class Sieve:
    def __init__(self, criteria: Criteria, fitted: Collection[str] = ()) -> None:
        """`fitted` holds the digests of the samples, or whole batches, that shaped the model."""
        self.left_out: Counter[str] = Counter()
        self._criteria = criteria
        self._fitted = fitted
        self._seen: set[str] = set()

    def sift(self, run: Run) -> list[Sifted]:
        """The samples that fitted nothing, and apart from them those that did."""
        digests = sample_digests(run.batch)
        finite = self._finite(run, len(digests))
        counts = np.zeros(len(digests), bool)
        for row in np.flatnonzero(finite):
            counts[row] = digests[row] not in self._seen
            self._seen.add(digests[row])
        fitted = np.array([digest in self._fitted for digest in digests], bool)
        fitted |= bool(self._fitted) and batch_digest(run.batch) in self._fitted
        self.left_out += {NOT_FINITE: int((~finite).sum()), COPIES: int((finite & ~counts).sum())}
        if not counts.any():
            return []
        if not all(is_by_sample(side, len(digests)) for side in (run.wanted, run.found)):
            every_row = np.arange(len(digests))
            return [Sifted(run, every_row, int(counts.sum()), bool(fitted[counts].any()))]
        shares = [(np.flatnonzero(counts & (fitted == flag)), flag) for flag in (False, True)]
        return [
            Sifted(self._of_rows(run, rows), rows, len(rows), flag)
            for rows, flag in shares
            if len(rows)
        ]

    def _of_rows(self, run: Run, rows: Array) -> Run:
        samples = sample_count(run.batch)
        if len(rows) == samples:
            return run
        sides = (rows_of(side, rows, samples) for side in (run.batch, run.wanted, run.found))
        return self._criteria.run(*sides)

    def _finite(self, run: Run, samples: int) -> Array:
        """A task's answer is lost to one NaN. Values judged numerically need only one number."""
        read = [name for task in self._criteria.tasks for name in task.outputs]
        usable = np.ones(samples, bool)
        has_numbers = np.zeros(samples, bool)
        floats = _floats(run.wanted, read or answers_among(run.wanted))
        for name, output in floats.items():
            is_number = np.isfinite(output)
            if is_number.all():
                has_numbers[:] = True
                continue
            is_nan = np.isnan(output)
            real = run.real(name, output.shape[:2])
            is_nan &= real.reshape(real.shape + (1,) * (output.ndim - real.ndim))
            rows = samples if output.shape[:1] == (samples,) else 1
            has_numbers |= is_number.reshape(rows, -1).any(1)
            if read:
                usable &= ~is_nan.reshape(rows, -1).any(1)
        return usable & has_numbers if floats else usable


def _floats(outputs: Mapping[str, Any], names: Collection[str]) -> dict[str, Array]:
    arrays = {name: as_array(outputs[name]) for name in names}
    return {k: a for k, a in arrays.items() if a is not None and a.dtype.kind == "f"}
