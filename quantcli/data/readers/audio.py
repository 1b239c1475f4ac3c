"""Audio files, one a sample."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports, is_float
from quantcli.data.reading import RawBatches, Reading, SampleFile
from quantcli.data.sounds.features import Extractor, choose_extractor
from quantcli.data.stacking import in_batches
from quantcli.errors import InputError
from quantcli.graph.signature import Port


def suits(ports: Sequence[Port]) -> bool:
    return _sound_port(ports) is not None


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    """Every header is read first, so that a clip past the limit stops the run at once."""
    port = _require_port(paths[0], reading)
    extractor = choose_extractor(port, reading)
    usable = list(_within_limits(reading.sample(paths), extractor, reading))
    return _batches(usable, len(usable), port, extractor, reading)


def read_files(
    files: Iterable[SampleFile], count: int, table: Path, reading: Reading
) -> RawBatches:
    port = _require_port(table, reading)
    extractor = choose_extractor(port, reading)
    return _batches(_within_limits(files, extractor, reading), count, port, extractor, reading)


def _sound_port(ports: Sequence[Port]) -> Port | None:
    sounds = [port for port in ports if port.role != "mask"]
    if len(sounds) != 1 or sounds[0].dtype is None or not is_float(sounds[0].dtype):
        return None
    return sounds[0] if len(sounds[0].shape or ()) <= 3 else None


def _require_port(path: Path, reading: Reading) -> Port:
    port = _sound_port(reading.ports)
    if port is None:
        raise InputError(
            f"{path}: is audio, but the model takes {describe_ports(reading.ports)}. Give an "
            "export's whole folder, or keep the model's real inputs with `quantcli record`."
        )
    return port


def _within_limits(
    files: Iterable[SampleFile], extractor: Extractor, reading: Reading
) -> Iterator[SampleFile]:
    from quantcli.data.sounds.clips import clip_seconds  # an extra

    window, cut = extractor.length and extractor.length / extractor.rate, []
    for file in files:
        with reading.skipping_bad():
            seconds = clip_seconds(file, is_cut=bool(window))
            cut += [str(file)] if window and seconds > window else []
            yield file
    if cut:
        reading.warnings.append(
            f"{len(cut)} clip(s) were cut to the model's {window:g} seconds. The first is {cut[0]}."
        )


def _batches(
    files: Iterable[SampleFile], count: int, port: Port, extractor: Extractor, reading: Reading
) -> RawBatches:
    samples = _samples(files, port, extractor, reading)
    return in_batches(samples, count, port, reading, rank=1, same_shape=bool(extractor.length))


def _samples(
    files: Iterable[SampleFile], port: Port, extractor: Extractor, reading: Reading
) -> Iterator[tuple[dict[str, Array], str]]:
    from quantcli.data.sounds.clips import load_clip

    for file in files:
        with reading.skipping_bad():
            values, mask = extractor(load_clip(file, extractor.rate, extractor.length))
            if values.ndim == 1 and len(port.shape or ()) == 3:
                values = values[None]  # its one channel
            yield {p.name: values if p is port else mask for p in reading.ports}, str(file)
