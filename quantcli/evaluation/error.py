"""How far one model's outputs are from another's, gathered a batch at a time."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.errors import InputError, first_line
from quantcli.evaluation.perplexity import Perplexity
from quantcli.evaluation.tally import Tally
from quantcli.graph.signature import padding_mask, returns_cache, without_padding
from quantcli.record import Quality

Metric: TypeAlias = Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any]


class Comparison:
    """Streams pairs of outputs. Its memory does not grow with the number of batches."""

    def __init__(self, metric: Metric | None = None, language_model: bool = True) -> None:
        self.batches = 0
        self._metric = metric
        self._metric_sum = 0.0
        self._perplexity = Perplexity() if language_model else None
        self._tallies: dict[str, Tally] = {}
        self._not_compared: dict[str, str] = {}

    def add(
        self, batch: Batch, reference_outputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        self.batches += 1
        mask = padding_mask(batch)
        for name, reference in reference_outputs.items():
            if name in self._not_compared:
                continue
            wanted, found = _tensors(reference), _tensors(outputs.get(name))
            if why := _mismatch(wanted, found) if name in outputs else "the other model lacks it":
                self._not_compared[name] = why
                self._tallies.pop(name, None)
                continue
            tally = self._tallies.setdefault(name, Tally())
            for pair in zip(wanted, found, strict=True):
                tally.add(*(without_padding(_batched(array, batch), mask) for array in pair))
        if self._perplexity:
            self._perplexity.add(batch, reference_outputs, outputs)
        if self._metric:
            self._metric_sum += _score(self._metric, batch, reference_outputs, outputs)

    def quality(self) -> Quality:
        errors = {name: tally.error() for name, tally in self._tallies.items() if tally.values}
        empty = {name: "it held no finite values" for name in self._tallies if name not in errors}
        # A key/value cache matters only through the answers that it later leads to.
        names = [*errors, *self._not_compared]
        answers = [name for name in names if not returns_cache(name)] or names
        judged = [name for name in answers if name in errors]
        # The distance between two class numbers says nothing, so scores speak where there are any.
        floats = [name for name in judged if not self._tallies[name].discrete] or judged
        agreements = [errors[name]["agreement"] for name in judged]
        quality = Quality(
            sqnr=min((errors[name]["sqnr"] for name in floats), default=None),
            agreement=min((value for value in agreements if value is not None), default=None),
            outputs=errors,
            not_compared=self._not_compared | empty,
        )
        if self._metric and self.batches:
            quality["metric"] = self._metric_sum / self.batches
        if self._perplexity and (language_model := self._perplexity.result()):
            quality["language_model"] = language_model
        return quality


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


def _score(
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
