"""Spread work over a Dask cluster. Only this machine reads the model and the data."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import onnx
import onnx_ir as ir

from quantcli import __version__
from quantcli.arrays import Batch
from quantcli.calibration.in_order import started_ahead
from quantcli.calibration.observer import Observer
from quantcli.calibration.segmented import LimitedTap, SegmentedTap, open_tap
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.workers import connected
from quantcli.config.run import RunSettings
from quantcli.data.split import Numbered
from quantcli.errors import InputError
from quantcli.graph.protos import from_proto, to_proto
from quantcli.graph.storage import FileTensor
from quantcli.runtimes.blas import serial_blas
from quantcli.runtimes.ort import OnnxRuntime

# A task's size depends on the data alone, so the sums do not depend on the cluster.
_TASK_BATCHES = 8
_TASK_BYTES = 16e6
_opening = threading.Lock()


Common = TypeVar("Common")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class PortableModel:
    """A model that can be pickled, weights included."""

    model: ir.Model

    def __reduce__(self) -> tuple[Any, ...]:
        proto, tensors = to_proto(self.model)
        return _unpickled_model, (proto.SerializeToString(), tensors)


def _unpickled_model(graph: bytes, tensors: dict[str, FileTensor]) -> PortableModel:
    return PortableModel(from_proto(onnx.ModelProto.FromString(graph), tensors))


@dataclass(frozen=True)
class _Sealed(Generic[Item]):
    """Dask would search a plain list or dictionary for the keys of tasks."""

    content: Item


def spread(
    work: Callable[[Common, Item], Result],
    common: Common,
    items: Iterable[Item],
    scheduler: str | None,
) -> Iterator[Result]:
    """`work(common, item)` for each item, in order. With no `scheduler`, this process does it."""
    if scheduler is None:
        yield from map(partial(work, common), items)
        return
    with connected(scheduler) as workers:
        # Sent as a task and not scattered, so that it outlives every worker that holds it.
        delivered = workers.submit(_deliver, _Sealed(common))
        tasks = (workers.submit(_work, work, delivered, _Sealed(item)) for item in items)
        for task in started_ahead(tasks, workers.threads):
            deque(workers.wait_for(task), maxlen=0)
            yield task.result().content


def _work(
    work: Callable[[Common, Item], Result], common: _Sealed[Common], item: _Sealed[Item]
) -> _Sealed[Result]:
    with serial_blas():
        return _Sealed(work(common.content, item.content))


class RemoteCalibrator:
    """All that a worker needs, weights included. A process opens it once, for all its threads."""

    def __init__(
        self,
        model: ir.Model,
        names: Collection[str],
        axes: Mapping[str, int],
        runtime: OnnxRuntime,
        memory_limit: float | None,
    ) -> None:
        self._version = __version__
        self._model = PortableModel(model)
        self._names = list(names)
        self._axes = dict(axes)
        self._runtime = runtime
        self._memory_limit = memory_limit
        self._opened: SegmentedTap | LimitedTap | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def observe(self, batches: Iterable[tuple[int, Batch]]) -> dict[str, TensorStatistics]:
        tap = self._open()
        observer = Observer(self._axes)
        for number, batch in batches:
            observer.begin(number, batch)
            tap.run(batch, observer)
        return observer.snapshot()

    def _open(self) -> SegmentedTap | LimitedTap:
        if self._version != __version__:
            raise InputError(
                f"--scheduler: a worker has quantcli {__version__}, and this machine has "
                f"{self._version}. Install the same version everywhere."
            )
        with _opening:
            if self._opened is None:
                model = self._model.model
                self._opened = open_tap(model, self._names, self._runtime, self._memory_limit)
            return self._opened


class _TaskBatches:
    """One task's batches. Dask would search a plain list or dictionary for the keys of tasks."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, Batch]] = []
        self.bytes = 0


def on_cluster(
    observer: Observer,
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    runtime: OnnxRuntime,
    config: RunSettings,
) -> Generator[int, None, None]:
    """Dask runs a lost worker's tasks again, and each task's result is taken here just once."""
    if not (runtime.threads or config.memory_limit):
        runtime = replace(runtime, threads=1)  # Dask already runs a task on each core
    with connected(str(config.scheduler)) as workers:
        # Sent as a task and not scattered, so that it outlives every worker that holds it.
        calibrator = workers.submit(
            _deliver, RemoteCalibrator(model, names, observer.axes, runtime, config.memory_limit)
        )
        tasks = (workers.submit(_observe, calibrator, share) for share in _shares(batches))
        for task in started_ahead(tasks, lambda: 2 * workers.threads()):
            for _ in workers.wait_for(task):
                yield 0  # so that the caller can save a checkpoint before the wait is given up
            count, tensors = task.result()
            observer.absorb(tensors)
            yield count


def _shares(batches: Iterable[Numbered]) -> Iterator[_TaskBatches]:
    share = _TaskBatches()
    for number, _, batch in batches:
        share.batches.append((number, copy.deepcopy(batch)))  # a loader may fill it again
        share.bytes += sum(getattr(value, "nbytes", 0) for value in batch.values())
        if len(share.batches) == _TASK_BATCHES or share.bytes >= _TASK_BYTES:
            yield share
            share = _TaskBatches()
    if share.batches:
        yield share


def _deliver(parcel: Item) -> Item:
    return parcel


def _observe(
    calibrator: RemoteCalibrator, share: _TaskBatches
) -> tuple[int, dict[str, TensorStatistics]]:
    return len(share.batches), calibrator.observe(share.batches)
