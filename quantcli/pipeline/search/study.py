"""One pass over the data that gives a search all that it learns from."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from quantcli.calibration.samples import Samples
from quantcli.calibration.statistics import TensorStatistics, merged
from quantcli.config import Config
from quantcli.graph.layers import find_layers
from quantcli.pipeline.observe import observe
from quantcli.pipeline.reserve import Kept, Numbered, Reserve
from quantcli.pipeline.search.guard import Goal
from quantcli.progress import Progress

_FEWEST_TO_SPLIT, _ENOUGH_TO_JUDGE = 4, 8
_GLIMPSE_ONE_IN, _OBSERVED_AGAIN = 4, 16


@dataclass(frozen=True)
class Study:
    tensors: Mapping[str, TensorStatistics]  # over every calibration batch
    samples: Samples
    judged: Sequence[Kept]  # they gave no samples, unless there are too few batches
    glimpse: Mapping[str, TensorStatistics]  # over a few of those that did
    others: Sequence[Kept]  # some outside the glimpse, to observe again


def study(
    model: ir.Model,
    names: Collection[str],
    passing: Iterable[Numbered],
    reserve: Reserve,
    saved: Mapping[str, TensorStatistics] | None,
    label: object,
    config: Config,
    progress: Progress,
) -> Study:
    """`passing` are the batches that `reserve` does not keep. `saved` spares observing them."""

    def unsampled() -> Iterator[Numbered]:
        yield from passing
        judged, taught = _split(reserve.kept, config)
        yield from () if judged is taught else loaded(judged, "Calibrating", progress)

    parts = [observe(model, names, unsampled(), label, config)] if saved is None else []
    deque(passing, maxlen=0)
    judged, taught = _split(reserve.kept, config)
    samples = Samples(find_layers(model), len(taught), config.sample_limit * 1e6, config.seed)
    few = -(-len(taught) // _GLIMPSE_ONE_IN)
    batches = loaded(taught, "Sampling", progress)
    glimpse = observe(model, names, islice(batches, few), label, config, samples)
    rest = observe(model, names if saved is None else (), batches, label, config, samples)
    tensors = merged(*parts, glimpse, rest) if saved is None else saved
    return Study(tensors, samples, judged, glimpse, taught[few:][:_OBSERVED_AGAIN] or taught)


def loaded(batches: Sequence[Kept], label: str, progress: Progress) -> Iterator[Numbered]:
    return (entry.load() for entry in progress(batches, label, len(batches)))


def _split(kept: list[Kept], config: Config) -> tuple[list[Kept], list[Kept]]:
    """Batches to judge on, and batches to learn from. A gate needs the surer judge."""
    if len(kept) < _FEWEST_TO_SPLIT:
        return kept, kept
    third = len(kept) // 3
    count = third if Goal(config).is_gate else min(third, max(third // 2, _ENOUGH_TO_JUDGE))
    return kept[:count], kept[count:]
