"""Save a long calibration as it goes, and take it up again where it stopped."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from quantcli import __version__
from quantcli.calibration.observer import Observer
from quantcli.calibration.qcal import read_qcal, write_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.data.split import Numbered
from quantcli.errors import InputError
from quantcli.files import fitted_name

# The clock decides only when the state is saved, and never what the result is.
_FEWEST_SECONDS_APART = 2.0
_WORK_PER_SAVE = 50
_MEND = "Run without --resume to start again."


def checkpoint_path(output: Path) -> Path:
    return output.with_name(fitted_name(output.name, ".checkpoint"))


class Restored(NamedTuple):
    batches: int
    note: str


class Checkpoint:
    """A .qcal file whose fingerprint also tells what is observed, so that no model takes it."""

    def __init__(self, path: Path, observer: Observer, fingerprint: str, settings: object) -> None:
        """The `ascii` of `settings` tells all else that decides the statistics, but the batches."""
        self._path = path
        self._observer = observer
        self._model = fingerprint
        observed = ascii((__version__, settings, sorted(observer.axes.items())))
        self._key = f"{fingerprint}:{hashlib.sha256(observed.encode()).hexdigest()}"
        self._due = time.monotonic() + _FEWEST_SECONDS_APART
        self._saved = 0  # batches

    def restore(self, batches: Iterator[Numbered]) -> Restored:
        """Give the observer its saved state, and pass over the batches in it."""
        if not self._path.exists():
            return Restored(0, f"There is no {self._path} to resume from, so every batch was run.")
        try:
            saved = read_qcal(self._path)
        except InputError:
            return Restored(0, f"{self._path} is empty or damaged, so every batch was run.")
        if saved.fingerprint.partition(":")[0] != self._model:
            raise InputError(f"{self._path}: is the checkpoint of another model. {_MEND}")
        if saved.fingerprint != self._key:
            raise InputError(
                f"{self._path}: was made with other settings, or by another version of quantcli, "
                f"of ONNX Runtime or of a --custom-ops library. {_MEND}"
            )
        for old, new in zip_longest(saved.batches, islice(batches, len(saved.batches))):
            if new is None or old != (new.number, new.digest):
                raise InputError(
                    f"{self._path}: the data or --shard has changed since it was made: batch "
                    f"{old[0]} is {'different' if new else 'gone'}. {_MEND}"
                )
        self._observer.absorb(saved.tensors)
        self._saved = len(saved.batches)
        return Restored(self._saved, f"Resumed after {self._saved} batch(es).")

    def save_if_due(self, batches: Sequence[tuple[int, str]], taken: int) -> None:
        """The observer must hold just the first `taken` of `batches`."""
        start = time.monotonic()
        if start >= self._due and taken > self._saved:
            state = Statistics(self._key, self._observer.snapshot(), tuple(batches[:taken]))
            write_qcal(state, self._path)
            self._saved = taken
            end = time.monotonic()
            self._due = end + max(_FEWEST_SECONDS_APART, _WORK_PER_SAVE * (end - start))
