"""Run batches through a monitored model: here or on a cluster, whole or in segments."""

import copy
from collections import deque
from collections.abc import Collection, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.calibration.in_order import in_order
from quantcli.calibration.observer import Observer
from quantcli.calibration.samples import Samples
from quantcli.calibration.segmented import even_tap, open_tap
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.summary import Summary, summarize
from quantcli.calibration.watched import named_channel_axes
from quantcli.config.run import RunSettings
from quantcli.data.split import Numbered
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.layers import find_layers
from quantcli.graph.segments import is_large
from quantcli.graph.signature import Padding, Signature
from quantcli.runtimes.cores import available_cores
from quantcli.runtimes.ort import OnnxRuntime

# Batches under way at once. NumPy uses one core, so the others run the next batch meanwhile.
_LANES = 2


class _BatchResult(NamedTuple):
    """What one batch gave in its lane."""

    number: int
    padding: Padding
    summaries: list[tuple[str, Summary]]
    arrays: list[tuple[str, Array]]  # to be sampled, in the order of the batches


@dataclass(frozen=True)
class Observe:
    """Called with a model, it gives the statistics of the tensors in `names`."""

    label: object  # names the model in errors
    config: RunSettings

    def __call__(
        self,
        model: ir.Model,
        names: Collection[str],
        batches: Iterable[Numbered],
        samples: Samples | None = None,  # filled along the way
        by_channel: bool = True,
    ) -> dict[str, TensorStatistics]:
        observer = Observer(
            named_channel_axes(find_layers(model)) if by_channel else {}, Signature(model)
        )
        deque(feed_observer(observer, model, names, batches, self.label, self.config, samples), 0)
        observer.freeze()
        return observer.statistics()


def feed_observer(
    observer: Observer,
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    label: object,
    config: RunSettings,
    samples: Samples | None = None,
) -> Generator[int, None, None]:
    """Each time that the observer has taken more whole batches, in order, yield how many more."""
    model = with_fixed_draws(model)
    runtime = OnnxRuntime(str(label), config.provider, config.threads)
    # Samples go to this machine's scratch files, and depend on the batches before them.
    if config.scheduler and not samples:
        from quantcli.calibration.cluster import on_cluster

        return on_cluster(observer, model, names, batches, runtime, config)
    # A lane holds every layer's sampled input until its turn, which grows with the model's depth.
    if config.memory_limit or config.threads or available_cores() == 1 or is_large(model):
        return _one_by_one(observer, model, names, batches, runtime, config, samples)
    return _in_lanes(observer, model, names, batches, runtime, samples)


def _one_by_one(
    observer: Observer,
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    runtime: OnnxRuntime,
    config: RunSettings,
    samples: Samples | None,
) -> Generator[int, None, None]:
    observed = set(names)
    sampled = set(samples.names if samples else ())
    tap = open_tap(model, observed | sampled, runtime, config.memory_limit)

    def take(name: str, array: Array) -> None:
        if name in observed:
            observer(name, array)
        if samples and name in sampled:
            samples(name, array)

    for number, _, batch in batches:
        observer.begin(number, batch)
        if samples:
            samples.begin(observer.signature.padding(batch))
        tap.run(batch, take)
        yield 1


def _in_lanes(
    observer: Observer,
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    runtime: OnnxRuntime,
    samples: Samples | None,
) -> Generator[int, None, None]:
    observed = set(names)
    sampled = set(samples.names if samples else ())
    # Where the lanes alone fill the cores, the runtime's own threads would only wait on each other.
    runtime = replace(runtime, threads=1) if available_cores() <= _LANES else runtime
    tap = even_tap(model, observed | sampled, runtime)

    def run(number: int, batch: Batch) -> _BatchResult:
        result = _BatchResult(number, observer.signature.padding(batch), [], [])

        def take(name: str, array: Array) -> None:
            real = result.padding.real(name)
            if name in observed and (summary := summarize(array, observer.axes.get(name), real)):
                result.summaries.append((name, summary))
            if name in sampled:
                result.arrays.append((name, array))

        tap.run(batch, take)
        return result

    pool = ThreadPoolExecutor(_LANES)
    try:
        # Copied, because a loader may fill the same array again.
        tasks = (pool.submit(run, number, copy.deepcopy(batch)) for number, _, batch in batches)
        for result in in_order(tasks, lambda: _LANES):
            for name, summary in result.summaries:
                observer.add(result.number, name, summary)
            if samples:
                samples.begin(result.padding)
                while result.arrays:
                    samples(*result.arrays.pop(0))
            yield 1
    finally:
        pool.shutdown(cancel_futures=True)
