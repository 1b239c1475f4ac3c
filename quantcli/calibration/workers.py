"""Reach a Dask cluster, and never wait in silence for workers that cannot do the work."""

import logging
import pkgutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from quantcli import __version__
from quantcli.errors import InputError, first_line

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 5.0
_FIRST_WORKER_SECONDS = 300.0
_NEXT_WORKER_SECONDS = 120.0
_RESUME = "`calibrate --resume` continues from the last checkpoint."
# Asking for this name imports all that a task needs, and the asking needs only Python itself.
_VERSION_ON_WORKER = "quantcli.calibration.cluster:__version__"


class Workers:
    """The workers of a cluster, who come and go."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._checked: set[str] = set()

    def submit(self, *call: Any) -> Any:
        self.threads()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(*call, pure=False)

    def threads(self) -> int:
        """Of all live workers. Each newcomer is checked for quantcli."""
        if self._client.status != "running":
            raise _lost(self._address, "the scheduler has gone")
        try:
            threads = self._client.nthreads()
            if new := sorted(threads.keys() - self._checked):
                self._check(new)
        except OSError as error:
            raise _lost(self._address, first_line(error)) from error
        return sum(threads.values())

    def wait_for_first(self) -> None:
        for _ in self._while_none("no worker has joined", _FIRST_WORKER_SECONDS):
            pass

    def wait_for(self, task: Any) -> Iterator[None]:
        """Until the task has ended. It yields now and then while there is no worker to run it."""
        while not task.done():
            with suppress(TimeoutError):
                task.exception(_POLL_SECONDS)
            if not task.done():
                cause = "no worker is left"
                then = f" {_RESUME}"
                yield from self._while_none(cause, _NEXT_WORKER_SECONDS, then)

    def _while_none(self, cause: str, patience: float, then: str = "") -> Iterator[None]:
        where = f"--scheduler {self._address}"
        # One that joins without quantcli stops at its first task, too soon to be checked.
        mend = f"Run `dask worker {self._address}` where quantcli {__version__} is installed."
        start = time.monotonic()
        said = False
        while not self.threads():
            yield
            waited = time.monotonic() - start
            if waited >= _QUIET_SECONDS and not said:
                logging.getLogger("quantcli").warning(
                    f"{where}: {cause}. Waiting up to {patience:g} seconds. {mend}"
                )
                said = True
            if waited >= patience:
                raise InputError(f"{where}: {cause} after {patience:g} seconds. {mend}{then}")
            time.sleep(_POLL_SECONDS / 10)

    def _check(self, addresses: list[str]) -> None:
        """A worker that cannot unpickle a task shuts down, and tells the client nothing."""
        answers = self._client.run(
            pkgutil.resolve_name, _VERSION_ON_WORKER, workers=addresses, on_error="return"
        )
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # it has just died
                continue
            if answer != __version__:
                has = f"has quantcli {answer}"
                if isinstance(answer, Exception):
                    has = f"cannot import quantcli ({first_line(answer)})"
                raise InputError(
                    f"--scheduler {self._address}: the worker {worker} {has}. Install the same "
                    f"version, {__version__}, on every worker, or stop that one. {_RESUME}"
                )
            self._checked.add(worker)


@contextmanager
def connected(address: str) -> Iterator[Workers]:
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
        workers = Workers(client, address)
        workers.wait_for_first()
        _check_scheduler(client, address)
        yield workers
    except distributed.KilledWorker as error:
        raise InputError(
            f"--scheduler {address}: the same batches stopped several workers. If they ran out of "
            "memory, add --memory-limit. If they lack quantcli, install it."
        ) from error
    except (distributed.CancelledError, distributed.comm.core.CommClosedError) as error:
        raise _lost(address, first_line(error)) from error
    finally:
        _close(client)


def _close(client: Any) -> None:
    """A client that is still trying to reconnect would log a traceback."""
    logger = logging.getLogger("distributed.client")
    disabled = logger.disabled
    logger.disabled = True
    try:
        client.close()
    finally:
        logger.disabled = disabled


def _check_scheduler(client: Any, address: str) -> None:
    """It unpickles every task too."""
    try:
        client.run_on_scheduler(pkgutil.resolve_name, _VERSION_ON_WORKER)
    except ImportError as error:
        raise InputError(
            f"--scheduler {address}: the scheduler cannot import quantcli ({first_line(error)}). "
            f"Install the same version, {__version__}, there."
        ) from error


def _lost(address: str, cause: str) -> InputError:
    return InputError(
        f"--scheduler {address}: lost the cluster ({cause}). Start it again; {_RESUME}"
    )
