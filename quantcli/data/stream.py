"""Open any data as one stream of batches that fit the model."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.config.data import DataSettings
from quantcli.data.conform import conform, listed, match_names, shape_label, shape_text
from quantcli.data.discovery import discover
from quantcli.data.health import Health
from quantcli.data.joining import read_together
from quantcli.data.loader import length, read_iterable, read_loader
from quantcli.data.readers.arrays import read_alone
from quantcli.data.reading import RawBatches, Reading
from quantcli.data.refit import refit
from quantcli.data.synthetic import random_batches, unusual_image_size
from quantcli.data.trial import Trial, retry_on_failure
from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.graph.dimensions import refitted_axes
from quantcli.graph.signature import has_cache, input_ports

Data: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Batch] | Batch


class BatchStream:
    """Conformed batches, read lazily, once, in a fixed order.

    `files` and `notes` are ready when it is opened; the other lists grow as it is read.
    """

    def __init__(
        self, source: RawBatches, reading: Reading, name: str, random: bool = False
    ) -> None:
        if not random and (axes := refitted_axes(reading.model)):
            source = RawBatches(refit(source.batches, reading, axes), None)
        self.total = source.total  # batches, if cheaply known; --skip-bad may leave fewer
        self.random = random
        self._guesses = reading.guesses
        self.sample_files = reading.sample_files  # the user's data alone
        self.files = [*reading.sample_files, *reading.files]
        self.notes = reading.notes
        self.warnings = reading.warnings
        self.skipped = reading.skipped  # one message each
        self.shapes: dict[str, dict[str, int]] = {port.name: {} for port in reading.ports}
        self.origins: list[str] = []  # a sample each where it has a file or row, else a batch each
        self._batches: Iterator[dict[str, Array]] | None = self._read(source, reading, name)

    @property
    def guessed(self) -> bool:
        """Whether the images' preprocessing is a guess."""
        return bool(self._guesses)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        batches = self._batches
        self._batches = None
        if batches is None:
            raise RuntimeError("A BatchStream is read once. Open the data again.")
        return batches

    def _read(self, source: RawBatches, reading: Reading, name: str) -> Iterator[dict[str, Array]]:
        health = Health()
        trial = Trial(reading) if reading.tries_samples and not self.random else None
        for arrays, origins in source.batches:
            batch = None
            with reading.skipping_bad():
                batch = conform(arrays, reading.ports, origins[0])
            if batch is None:
                continue
            if batch and not any(isinstance(a, list) or a.size for a in batch.values()):
                self.warnings.append(f"{origins[0]}: holds no values, and was left out.")
                continue
            if trial:
                batch, origins = trial.runnable(batch, origins)
                if not origins:
                    continue
            if not self.random:
                health.see(batch, origins[0])
            self.origins += origins
            for input_name, array in batch.items():
                shape = shape_label(array)
                self.shapes[input_name][shape] = self.shapes[input_name].get(shape, 0) + 1
            yield batch
        if not self.origins:
            causes = [*self.skipped[:1], *self.warnings[:1], "Give at least one sample."]
            count = f" {len(self.skipped)} skipped as bad; the first:" if self.skipped else ""
            raise InputError(f"{name}: gave no batches.{count} {causes[0]}")
        if not self.random:
            self.warnings += health.warnings()


def open_batches(
    data: Data | None,
    model: ir.Model,
    config: DataSettings,
    model_path: PathLike | None = None,
    prompts: bool = False,
) -> BatchStream:
    """Paths, globs, "-" or batches; with none, `config.loader` or else `config.random`.

    A tokenizer.json or an image processor's file is looked for beside `model_path`. With
    `prompts`, the samples start generation, whose loop makes a decoder's other inputs.
    """
    path = None if model_path is None else Path(model_path)
    ports = input_ports(model)
    if prompts and has_cache(ports):
        ports = [port for port in ports if port.role not in ("cache", "use_cache", "positions")]
    reading = Reading(model, ports, config, path, prompts, tries_samples=config.skip_bad)
    stream = _open(data, reading)
    if not (stream.random or config.skip_bad or isinstance(data, Iterator)):
        retry_on_failure(partial(_try_again, data, reading, stream.origins))
    return stream


def _try_again(data: Data | None, reading: Reading, seen: Sequence[str]) -> None:
    """Try the samples that were seen. The first that the model cannot run raises its error."""
    if not seen:
        return
    again = _open(data, replace(reading.unheard(), tries_samples=True))
    for _ in again:
        if len(again.origins) >= len(seen):
            return


def _open(data: Data | None, reading: Reading) -> BatchStream:
    if isinstance(data, str | os.PathLike):
        return _open_paths([os.fspath(data)], reading)
    if (isinstance(data, Mapping) and data) or hasattr(data, "__array__"):
        arrays = match_names(data, reading.ports, "data")
        return BatchStream(read_alone(arrays, "data", reading), reading, "data")
    if data is None or length(data) == 0:
        return _open_paths([], reading)
    if not isinstance(data, Iterable):
        raise InputError(f"data: is of type {type(data).__name__}. Give paths or batches.")
    rest: Iterator[Any] = iter(data)
    first = list(islice(rest, 1))
    if not first or isinstance(first[0], str | os.PathLike):
        return _open_paths([os.fspath(path) for path in chain(first, rest)], reading)
    source = read_iterable(chain(first, rest), length(data), "batch", reading)
    return BatchStream(source, reading, "data")


def _open_paths(sources: list[str], reading: Reading) -> BatchStream:
    config = reading.config
    if config.loader:
        return BatchStream(read_loader(config.loader, sources, reading), reading, config.loader)
    if sources:
        kinds = discover(sources, reading)
        if len(kinds) > 1:
            return BatchStream(read_together(kinds, reading), reading, listed(sources))
        return BatchStream(kinds[0].reader.read(kinds[0].paths, reading), reading, listed(sources))
    if count := config.random:
        if size := unusual_image_size(reading):
            config = replace(config, image_size=size)
            reading.notes.append(
                f"Random images are {shape_text(size)}, the first size tried that the model runs. "
                "Give another with --shape."
            )
        batches = random_batches(reading.model, count, config)
        source = read_iterable(batches, count, "random batch", reading)
        return BatchStream(source, reading, "--random", random=True)
    raise InputError(
        "No data: there are no batches to run. Give samples with --data PATH, a function that "
        "yields them with --loader FILE.py:FUNCTION, or --random N for random filler."
    )
