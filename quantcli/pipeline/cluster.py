"""Observe batches on a Dask cluster. Only this machine reads the model and the data."""

import copy
import warnings
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.calibration.observer import Observer
from quantcli.calibration.parcel import Parcel
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.tap import Runtime
from quantcli.config import Config
from quantcli.errors import InputError, first_line
from quantcli.pipeline.in_order import in_order
from quantcli.pipeline.reserve import Numbered

# A task's size depends on the data alone, so the sums do not depend on the cluster.
_TASK_BATCHES, _TASK_BYTES = 8, 16e6
_WORKER_WAIT_SECONDS = 300


class _Share:
    """One task's batches. Dask would search a plain list or dictionary for the keys of tasks."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, Batch]] = []
        self.bytes = 0


def on_cluster(
    observer: Observer,
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Numbered],
    runtime: Runtime,
    config: Config,
) -> Generator[int, None, None]:
    """Dask runs a lost worker's tasks again, and each task's result is taken here just once."""
    if not (runtime.threads or config.memory_limit):
        runtime = replace(runtime, threads=1)  # Dask already runs a task on each core
    with _connected(str(config.scheduler)) as client:
        # Sent as a task and not scattered, so that it outlives every worker that holds it.
        parcel = _submit(
            client, _deliver, Parcel(model, names, observer.axes, runtime, config.memory_limit)
        )
        tasks = (_submit(client, _observe, parcel, share) for share in _shares(batches))
        for count, tensors in in_order(tasks, lambda: 2 * sum(client.nthreads().values())):
            observer.absorb(tensors)
            yield count


def _shares(batches: Iterable[Numbered]) -> Iterator[_Share]:
    share = _Share()
    for number, _, batch in batches:
        share.batches.append((number, copy.deepcopy(batch)))  # a loader may fill it again
        share.bytes += sum(getattr(value, "nbytes", 0) for value in batch.values())
        if len(share.batches) == _TASK_BATCHES or share.bytes >= _TASK_BYTES:
            yield share
            share = _Share()
    if share.batches:
        yield share


def _deliver(parcel: Parcel) -> Parcel:
    return parcel


def _observe(parcel: Parcel, share: _Share) -> tuple[int, dict[str, TensorStatistics]]:
    return len(share.batches), parcel.observe(share.batches)


def _submit(client: Any, *call: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(*call, pure=False)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler: needs Dask. Run `pip install 'quantcli[dask]'`.") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: cannot connect ({first_line(error)}). Give the address that "
            "`dask scheduler` prints."
        ) from error
    try:
        client.wait_for_workers(1, _WORKER_WAIT_SECONDS)
        yield client
    except distributed.exceptions.WorkerStartTimeoutError as error:
        raise InputError(
            f"--scheduler {address}: no worker has joined. Start one with `dask worker {address}`."
        ) from error
    except distributed.KilledWorker as error:
        raise InputError(
            f"--scheduler {address}: the same batches stopped several workers. If they ran out of "
            "memory, add --memory-limit."
        ) from error
    except (distributed.CancelledError, distributed.comm.core.CommClosedError) as error:
        raise InputError(
            f"--scheduler {address}: lost the cluster ({first_line(error)}). Start it again; "
            "`calibrate --resume` continues from the last checkpoint."
        ) from error
    finally:
        client.close()
