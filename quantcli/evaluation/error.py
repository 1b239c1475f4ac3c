"""How far one model's outputs are from another's, gathered a batch at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from quantcli.arrays import Array, Batch, sample_count
from quantcli.errors import InputError, first_line
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tally import Tally
from quantcli.evaluation.tasks.language_model import NextToken
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.tasks.tensor import Tensor, matched_rows
from quantcli.graph.signature import Signature, returns_cache, without_padding
from quantcli.report_types import Quality

Metric: TypeAlias = Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any]


_OTHER_OUTPUTS_SHARE = 0.25  # of the loss, for outputs that the task does not read


@dataclass(frozen=True)
class Criteria:
    """What a model is judged by."""

    task: Task = field(default_factory=Tensor)
    metric: Metric | None = None
    signature: Signature = field(default_factory=Signature)
    sorted_outputs: frozenset[str] = frozenset()


class Comparison:
    """Streams pairs of outputs, and keeps a few numbers for each sample."""

    def __init__(self, criteria: Criteria) -> None:
        self.batches = self.samples = 0
        self.task, self.scored = criteria.task, list[Scored]()
        self._criteria = criteria
        self._metric_sum = 0.0
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._unsorted: defaultdict[str, Tally] = defaultdict(Tally)  # of rows that were matched
        self._not_compared: dict[str, str] = {}

    def add(self, batch: Batch, wanted: Mapping[str, Any], found: Mapping[str, Any]) -> Run:
        self.batches += 1
        self.samples += sample_count(batch)
        run = Run(batch, wanted, found, self._criteria.signature.padding(batch))
        with np.errstate(all="ignore"):
            for name in wanted:
                if name not in self._not_compared:
                    self._add_output(name, run)
            if self._is_scored():
                self.scored.append(self.task.score(run))
        if self._criteria.metric:
            self._metric_sum += score_by(self._criteria.metric, batch, wanted, found)
        return run

    def quality(self) -> Quality:
        errors = {name: tally.error() for name, tally in self._tallies.items() if tally.values}
        for name, error in errors.items():
            if not self._has_top1(name):
                error["agreement"] = None
        agreements = [errors[name]["agreement"] for name in self._answers() if name in errors]
        quality = Quality(
            sqnr=min((errors[name]["sqnr"] for name in self._judged()), default=None),
            agreement=min((value for value in agreements if value is not None), default=None),
            outputs=errors,
            not_compared=self._reasons(),
        )
        if self._criteria.metric and self.batches:
            quality["metric"] = self._metric_sum / self.batches
        task, scored = self.task, self.scored if self._is_scored() else []
        if isinstance(task, NextToken) and scored and (language_model := task.perplexities(scored)):
            quality["language_model"] = language_model
        return quality

    def error_rate(self) -> ErrorRate | None:
        """The task's; with no known task, that of the worst output."""
        if isinstance(self.task, Tensor):
            worst = min(self.other_outputs().values(), key=lambda rate: rate.score, default=None)
            return worst and replace(worst, samples=self.samples)
        return self.task.error_rate(self.scored) if self._is_scored() and self.scored else None

    def other_outputs(self) -> dict[str, ErrorRate]:
        """The error in the values of each output that the task does not read."""
        names = (name for name in self._judged() if name not in self.task.outputs)
        rates = {name: self._unsorted.get(name, self._tallies[name]).error_rate() for name in names}
        return {name: rate for name, rate in rates.items() if rate}

    def unjudged_outputs(self) -> list[str]:
        """Those that neither the task nor their values could judge."""
        covered = self.task.outputs if self._is_scored() else ()
        return [k for k in self._answers() if k in self._reasons() and k not in covered]

    def loss(self) -> float | None:
        """Smooth, and about a sum over the quantized layers."""
        rates = self.other_outputs().values()
        values = max((rate.value if rate.root else rate.value**2 for rate in rates), default=None)
        own = self.task.loss(self.scored) if self._is_scored() and self.scored else None
        if own is not None:
            return own + _OTHER_OUTPUTS_SHARE * (values or 0)
        sqnr = self.quality()["sqnr"] if values is None else None
        return values if sqnr is None else 10 ** (-sqnr / 10)

    def _add_output(self, name: str, run: Run) -> None:
        wanted, found = _tensors(run.wanted[name]), _tensors(run.found.get(name))
        if why := _mismatch(wanted, found) if name in run.found else "the other model lacks it":
            self._not_compared[name] = why
            self._tallies.pop(name, None)
            return
        for pair in zip(wanted, found, strict=True):
            real = run.padding.real(name)
            self._tallies[name].add(*(without_padding(_batched(a, run.batch), real) for a in pair))
            is_table = pair[0].ndim >= 3 and pair[0].dtype.kind == "f" and pair[0].size
            if is_table and name in self._criteria.sorted_outputs - set(self.task.outputs):
                self._unsorted[name].add(*matched_rows(*pair))

    def _is_scored(self) -> bool:
        return not (self.task.needs_same_shapes and self._not_compared.keys() & self.task.outputs)

    def _reasons(self) -> dict[str, str]:
        """An output that is empty in both models is the same in both, and so is no loss."""
        filled = {name: tally for name, tally in self._tallies.items() if tally.size}
        blank = (name for name, tally in (filled or self._tallies).items() if not tally.values)
        return self._not_compared | dict.fromkeys(blank, "it held no finite values")

    def _answers(self) -> list[str]:
        """A key/value cache matters only through the answers that it later leads to."""
        names = [*self._tallies, *self._not_compared]
        return [name for name in names if not returns_cache(name)] or names

    def _judged(self) -> list[str]:
        """The distance between two class numbers says nothing, so scores speak if there are any."""
        names = [k for k in self._answers() if k in self._tallies and self._tallies[k].values]
        return [name for name in names if not self._tallies[name].discrete] or names

    def _has_top1(self, name: str) -> bool:
        if isinstance(self.task, Tensor):
            return name not in self._unsorted
        if self._tallies[name].discrete:
            return self.task.needs_same_shapes
        return self.task.has_top1 and name in self.task.outputs


def _tensors(output: Any) -> list[Array]:
    """An output as tensors: itself, a sequence's elements, a map's values, or none if absent."""
    if output is None:
        return []
    if isinstance(output, list):
        return [tensor for element in output for tensor in _tensors(element)]
    if isinstance(output, dict):
        return [np.array([[output[key] for key in sorted(output)]])]
    return [np.asarray(output)]


def _mismatch(wanted: list[Array], found: list[Array]) -> str | None:
    if len(wanted) != len(found):
        return f"its length differs between the models: {len(wanted)} and {len(found)}"
    for reference, other in zip(wanted, found, strict=True):
        if reference.shape != other.shape:
            shapes = f"{list(reference.shape)} and {list(other.shape)}"
            return f"its shape differs between the models: {shapes}"
        if (reference.dtype.kind in "OUS") != (other.dtype.kind in "OUS"):
            return "it is text in one model and numbers in the other"
    return None


def _batched(array: Array, batch: Batch) -> Array:
    """Give a scalar or vector a batch axis: one value a sample, or else one sample's values."""
    if array.ndim >= 2:
        return array
    sizes = {len(value) for value in batch.values() if getattr(value, "ndim", 0) >= 2}
    return array.reshape(array.size, 1) if array.size in sizes else array.reshape(1, array.size)


def score_by(
    metric: Metric, batch: Batch, reference_outputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> float:
    name = getattr(metric, "__name__", "the function")
    mend = (
        "It must take (inputs, float_outputs, quantized_outputs), each a dictionary by name, and "
        "return one finite number."
    )
    try:
        score = float(
            np.asarray(metric(dict(batch), dict(reference_outputs), dict(outputs))).item()
        )
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"--metric: {name} failed ({cause}). {mend}") from error
    if not math.isfinite(score):
        raise InputError(f"--metric: {name} returned {score}. {mend}")
    return score
