"""Audio files, one a sample."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports, is_float
from quantcli.data.inputs import sound_fact, takes_sound
from quantcli.data.reading import RawBatches, Reading, SampleFile
from quantcli.data.sounds.features import Extractor, choose_extractor
from quantcli.data.stacking import in_batches
from quantcli.errors import InputError
from quantcli.graph.signature import Port


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    """Every header is read first, so that a clip past the limit stops the run at once."""
    port = _sound_port(paths[0], reading)
    extractor = choose_extractor(port, reading)
    usable = list(_within_limits(reading.sample(paths), extractor, reading))
    return _batches(usable, len(usable), port, extractor, reading)


def read_files(
    files: Iterable[SampleFile], count: int | None, table: Path, reading: Reading
) -> RawBatches:
    port = _sound_port(table, reading)
    extractor = choose_extractor(port, reading)
    return _batches(_within_limits(files, extractor, reading), count, port, extractor, reading)


def _sound_port(path: Path, reading: Reading) -> Port:
    if not takes_sound(reading.ports):
        raise InputError(
            f"{path}: is audio, but the model takes {describe_ports(reading.ports)}. Give an "
            "export's whole folder, or keep the model's real inputs with `quantcli record`."
        )
    return next(port for port in reading.ports if not sound_fact(port))


def _within_limits(
    files: Iterable[SampleFile], extractor: Extractor, reading: Reading
) -> Iterator[SampleFile]:
    from quantcli.data.sounds.clips import clip_seconds  # an extra

    window = extractor.length / extractor.rate if extractor.length else None
    cut = []
    for file in files:
        with reading.skipping_bad():
            seconds = clip_seconds(file, is_cut=bool(window))
            if window and seconds > window:
                cut.append(str(file))
            yield file
    if cut:
        reading.warnings.append(
            f"{len(cut)} clip(s) were cut to the model's {window:g} seconds. The first is {cut[0]}."
        )


def _batches(
    files: Iterable[SampleFile],
    count: int | None,
    port: Port,
    extractor: Extractor,
    reading: Reading,
) -> RawBatches:
    for other in reading.ports:
        if (fact := sound_fact(other)) in ("length", "rate"):
            reading.notes.append(f"Input {other.name!r} gets each clip's {fact}.")
    samples = _samples(files, port, extractor, reading)
    same_shape = bool(extractor.length and extractor.channels)
    return in_batches(samples, count, port, reading, rank=1, same_shape=same_shape)


def _samples(
    files: Iterable[SampleFile], port: Port, extractor: Extractor, reading: Reading
) -> Iterator[tuple[dict[str, Array], str]]:
    from quantcli.data.sounds.clips import load_clip

    for file in files:
        with reading.skipping_bad():
            wave = load_clip(file, extractor.rate, extractor.channels, extractor.length)
            values, mask = extractor(wave)
            if len(port.shape or ()) < 3 and extractor.mel is None:
                values = values[0]  # the input has no axis for channels
            sample = {p.name: _fact(p, mask, extractor) for p in reading.ports if p is not port}
            yield {port.name: values} | sample, str(file)


def _fact(port: Port, mask: Array, extractor: Extractor) -> Array:
    fact = sound_fact(port)
    if fact == "mask":
        return mask
    if fact == "rate":
        value = np.array(extractor.rate)
    elif port.dtype is not None and is_float(port.dtype):
        value = np.array(mask.mean())  # SpeechBrain's lengths are shares of the padded length
    else:
        value = np.array(mask.sum())
    return value[None] if len(port.shape or ()) == 2 else value
