"""Find the samples that the float model cannot run.

Later steps shuffle, spill and share out batches, and no longer know their files. So a sample is
named or skipped here, by trying it as it is read. That costs a run of the model, which is paid only
under --skip-bad, or once a run has already failed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from quantcli.arrays import Array
from quantcli.config.run import RunSettings
from quantcli.data.reading import Reading, fixed_batch
from quantcli.errors import InputError, RunError
from quantcli.graph.signature import input_ports
from quantcli.runtimes import Session
from quantcli.runtimes.ort import OnnxRuntime

# For each stream that was opened, a function that reads it again on trial.
_retrials: ContextVar[list[Callable[[], None]] | None] = ContextVar("retrials", default=None)


class BadSampleError(InputError):
    """The model cannot run the sample that the message names."""


@contextmanager
def naming_bad_samples() -> Iterator[None]:
    """Around a command. If it fails to run a batch, and a sample is at fault, that one is named."""
    retrials: list[Callable[[], None]] = []
    token = _retrials.set(retrials)
    try:
        yield
    except RunError:
        for retrial in retrials:
            try:
                retrial()
            except BadSampleError:
                raise
            except InputError:  # data that cannot be read twice must not hide the first error
                continue
        raise
    finally:
        _retrials.reset(token)


def retry_on_failure(retrial: Callable[[], None]) -> None:
    retrials = _retrials.get()
    if retrials is not None:
        retrials.append(retrial)


class Trial:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._session = _open(reading)

    def runnable(
        self, batch: dict[str, Array], origins: Sequence[str]
    ) -> tuple[dict[str, Array], Sequence[str]]:
        """The samples that run. Each other one raises an error, or is counted by --skip-bad."""
        failure = self._failure(batch)
        if failure is None:
            return batch, origins
        count = len(origins)
        good: list[int] = []
        if count > 1 and not any(map(fixed_batch, self._reading.ports)):
            good = [row for row in range(count) if not self._failure(_rows(batch, [row], count))]
        if not good or self._failure(_rows(batch, good, count)):
            others = f" (or one of the {count - 1} after it in its batch)" if count > 1 else ""
            self._reject(origins[0] + others, failure)
            return {}, []
        for row in range(count):
            if row not in good:
                self._reject(origins[row], failure)
        return _rows(batch, good, count), [origins[row] for row in good]

    def _failure(self, batch: dict[str, Array]) -> RunError | None:
        try:
            if self._session:
                self._session.run(batch)
        except RunError as error:
            return error
        return None

    def _reject(self, origin: str, failure: RunError) -> None:
        with self._reading.skipping_bad():
            raise BadSampleError(
                f"{origin}: the model cannot run this sample. Remove it, or pass --skip-bad. "
                f"{failure}"
            ) from failure


def _open(reading: Reading) -> Session | None:
    if reading.ports != input_ports(reading.model):  # prompts, which a generation loop completes
        return None
    run = reading.config if isinstance(reading.config, RunSettings) else RunSettings()
    runtime = OnnxRuntime(reading.model_path or "model", run.provider, run.threads)
    try:
        return runtime.open(reading.model)
    except InputError:  # for the step that needs to run the model to report
        return None


def _rows(batch: dict[str, Array], rows: list[int], count: int) -> dict[str, Array]:
    return {
        name: value[rows] if getattr(value, "shape", ())[:1] == (count,) else value
        for name, value in batch.items()
    }
