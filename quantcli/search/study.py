"""One pass over the data that gives a search all that it learns from."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import onnx_ir as ir

from quantcli.calibration.observe import Observe
from quantcli.calibration.samples import Samples
from quantcli.calibration.statistics import TensorStatistics, merged
from quantcli.calibration.walk import BlockWalk
from quantcli.config.quantization import QuantizationSettings
from quantcli.data.split import DataSplit, Kept, Numbered
from quantcli.evaluation.tasks.task import Task
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.layers import Layer, find_layers
from quantcli.numerics.formats import FORMATS
from quantcli.progress import Progress

_FEWEST_FOR_POWERS = 8  # batches
_FEWEST_TO_SPLIT = 4  # batches: with fewer, neither share would be of use
_ENOUGH_TO_JUDGE = 8  # batches: beyond these, fitting gains more from a batch than judging does
_FIT_ONE_IN = 4  # equalization is fitted to these, so that the others show what new data brings
_OBSERVED_AGAIN = 16  # batches, which fill a histogram; the extremes rest on all


@dataclass(frozen=True)
class Study:
    tensors: Mapping[str, TensorStatistics]  # over every calibration batch
    samples: Samples
    judged: Sequence[Kept]  # they gave no samples, unless there are too few batches
    sampled: Sequence[Kept]
    fit_statistics: Mapping[str, TensorStatistics]  # over a few of the sampled ones
    others: Sequence[Kept]  # some of the other batches, to observe again
    observe: Observe
    task: Task = field(default_factory=Tensor)  # as the judge reads it


def study(
    model: ir.Model,
    names: Collection[str],
    passing: Iterable[Numbered],
    data_split: DataSplit,
    saved: Mapping[str, TensorStatistics] | None,
    observe: Observe,
    config: QuantizationSettings,
    judges_more: bool,
    progress: Progress,
) -> Study:
    """`passing` are the batches that `data_split` does not keep. `saved` spares observing them."""

    def unsampled() -> Iterator[Numbered]:
        yield from passing
        judged, fitting = _split(data_split.kept, judges_more)
        if judged is not fitting:
            yield from loaded(judged, "Calibrating", progress)

    layers = find_layers(model)
    observes_all = _needs_every_batch(layers, config)
    parts = [observe(model, names, unsampled())] if saved is None and observes_all else []
    deque(passing, maxlen=0)
    judged, fitting = _split(data_split.kept, judges_more)
    limit = observe.config.sample_limit * 1e6
    seed = observe.config.seed
    walk = None
    if (format := FORMATS[config.precision]).blocked:
        # Not the judged batches: a wide layer that was fitted to them would seem to lose nothing.
        walked = [entry.batch for entry in fitting]
        walk = BlockWalk(model, walked, format.bits, observe.label, observe.config)
    keeps_rows = config.effort == "thorough"  # for AdaRound
    few = math.ceil(len(fitting) / _FIT_ONE_IN)
    observed = fitting
    if not observes_all:
        few = max(few, _FEWEST_FOR_POWERS)
        observed = fitting[:few]
    samples = Samples(layers, len(observed), limit, seed, walk, keeps_rows)
    batches = loaded(observed, "Sampling", progress)
    fit_statistics = observe(model, names, islice(batches, few), samples)
    rest = observe(model, names if saved is None else (), batches, samples)
    tensors = merged(*parts, fit_statistics, rest) if saved is None else saved
    return Study(
        tensors,
        samples,
        judged,
        () if judged is fitting else fitting,
        fit_statistics,
        fitting[few:][:_OBSERVED_AGAIN] or fitting,
        observe,
    )


def _needs_every_batch(layers: Sequence[Layer], config: QuantizationSettings) -> bool:
    """A range does, and so do the rows that a weight is rounded by.

    Linear layers in block formats have neither: a walk sums their Hessians later, and
    equalization asks only for each channel's mean power.
    """
    in_blocks = all(FORMATS[name].blocked or FORMATS[name].is_float for name in config.precisions)
    samples_rows = config.effort == "thorough" or any(layer.kind == "conv" for layer in layers)
    is_walked = in_blocks and FORMATS[config.precision].blocked
    return samples_rows or config.float_type == "fp16" or not is_walked


def loaded(batches: Sequence[Kept], label: str, progress: Progress) -> Iterator[Numbered]:
    return (entry.load() for entry in progress(batches, label, len(batches)))


def _split(kept: list[Kept], judges_more: bool) -> tuple[list[Kept], list[Kept]]:
    """Batches to judge on, and batches to learn from."""
    if len(kept) < _FEWEST_TO_SPLIT:
        return kept, kept
    third = len(kept) // 3
    count = third if judges_more else min(third, max(third // 2, _ENOUGH_TO_JUDGE))
    return kept[:count], kept[count:]
