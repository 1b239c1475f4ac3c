"""The SQNR, cosine and agreement of each output, whatever its task."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.tally import Tally
from quantcli.evaluation.tasks.task import Run
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.signature import returns_cache, without_padding
from quantcli.report_types import Quality


class OutputErrors:
    def __init__(self, criteria: Criteria) -> None:
        self._criteria = criteria
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._mismatches: dict[str, str] = {}

    def add(self, run: Run) -> None:
        for name in run.wanted:
            if name in self._mismatches:
                continue
            if why := mismatch(name, run):
                self._mismatches[name] = why
                self._tallies.pop(name, None)
                continue
            real = run.padding.real(name)
            for pair in zip(tensors_in(run.wanted[name]), tensors_in(run.found[name]), strict=True):
                wanted, found = (without_padding(as_rows(side, run.batch), real) for side in pair)
                self._tallies[name].add(wanted, found)

    def quality(self) -> Quality:
        with np.errstate(all="ignore"):
            errors = {name: tally.error() for name, tally in self._tallies.items() if tally.values}
        for name, error in errors.items():
            if not self._has_top1(name):
                error["agreement"] = None
        answers = [k for k in answers_among([*self._tallies, *self._mismatches]) if k in errors]
        agreements = [errors[name]["agreement"] for name in answers]
        # The distance between two class numbers says nothing, so scores speak if there are any.
        scores = [name for name in answers if not self._tallies[name].discrete] or answers
        return Quality(
            sqnr=min((errors[name]["sqnr"] for name in scores), default=None),
            agreement=min((value for value in agreements if value is not None), default=None),
            outputs=errors,
            not_compared=self._not_compared(),
        )

    def _not_compared(self) -> dict[str, str]:
        """An output that is empty in both models is the same in both, and so is no loss."""
        filled = {name: tally for name, tally in self._tallies.items() if tally.size}
        blank = (name for name, tally in (filled or self._tallies).items() if not tally.values)
        return self._mismatches | dict.fromkeys(blank, "it held no finite values")

    def _has_top1(self, name: str) -> bool:
        task = self._criteria.task
        if self._tallies[name].discrete:
            return task.needs_same_shapes
        if isinstance(task, Tensor):
            return name not in self._criteria.sorted_outputs
        return any(other.has_top1 and name in other.outputs for other in self._criteria.tasks)


def answers_among(outputs: Iterable[str]) -> list[str]:
    """A key/value cache matters only through the answers that it later leads to."""
    names = list(outputs)
    return [name for name in names if not returns_cache(name)] or names


def tensors_in(output: Any) -> list[Array]:
    """An output as tensors: itself, a sequence's elements, a map's values, or none if absent."""
    if output is None:
        return []
    if isinstance(output, list):
        return [tensor for element in output for tensor in tensors_in(element)]
    if isinstance(output, dict):
        return [np.array([[output[key] for key in sorted(output)]])]
    return [np.asarray(output)]


def mismatch(output: str, run: Run) -> str | None:
    """Why the two models' values of an output cannot be laid side by side."""
    if output not in run.found:
        return "the other model lacks it"
    wanted = tensors_in(run.wanted[output])
    found = tensors_in(run.found[output])
    if len(wanted) != len(found):
        return f"its length differs between the models: {len(wanted)} and {len(found)}"
    for ours, theirs in zip(wanted, found, strict=True):
        if ours.shape != theirs.shape:
            shapes = f"{list(ours.shape)} and {list(theirs.shape)}"
            return f"its shape differs between the models: {shapes}"
        if (ours.dtype.kind in "OUS") != (theirs.dtype.kind in "OUS"):
            return "it is text in one model and numbers in the other"
    return None


def as_rows(array: Array, batch: Batch) -> Array:
    """Give a scalar or vector a batch axis: one value a sample, or else one sample's values."""
    if array.ndim >= 2:
        return array
    sizes = {len(value) for value in batch.values() if getattr(value, "ndim", 0) >= 2}
    return array.reshape(array.size, 1) if array.size in sizes else array.reshape(1, array.size)
