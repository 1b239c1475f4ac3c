"""Image files, one a sample."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports
from quantcli.data.pictures.choose import choose_preprocessing
from quantcli.data.pictures.steps import Preprocessing
from quantcli.data.reading import RawBatches, Reading, SampleFile
from quantcli.data.stacking import in_batches
from quantcli.errors import InputError
from quantcli.graph.signature import Port

_PIXEL_MASK = "pixel_mask"  # DETR's; all ones, as nothing is padded


def suits(ports: Sequence[Port]) -> bool:
    images = [port for port in ports if port.name != _PIXEL_MASK]
    return len(images) == 1 and (images[0].shape is None or len(images[0].shape) in (3, 4))


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    chosen = reading.sample(paths)
    return read_files(chosen, len(chosen), paths[0], reading)


def read_files(
    files: Iterable[SampleFile], count: int, first: Path, reading: Reading
) -> RawBatches:
    if not suits(reading.ports):
        raise InputError(
            f"{first}: is an image, but the model takes {describe_ports(reading.ports)}. Give "
            ".npz files with those arrays, or make them in a --loader."
        )
    port = next(port for port in reading.ports if port.name != _PIXEL_MASK)
    steps = choose_preprocessing(port, reading)
    samples = _samples(files, port, steps, reading)
    return in_batches(samples, count, port, reading, rank=3, same_shape=bool(steps.size))


def _samples(
    files: Iterable[SampleFile], port: Port, steps: Preprocessing, reading: Reading
) -> Iterator[tuple[dict[str, Array], str]]:
    from quantcli.data.pictures.pixels import load_pixels  # Pillow is slow to import

    for path in files:
        with reading.skipping_bad():
            pixels = load_pixels(path, steps)
            sample = {port.name: pixels}
            if len(reading.ports) > 1:
                area = pixels.shape[:2] if steps.channels_last else pixels.shape[1:]
                declared = next(p.shape for p in reading.ports if p.name == _PIXEL_MASK) or ()
                fixed = [size for size in declared[1:] if isinstance(size, int)]
                sample[_PIXEL_MASK] = np.ones(fixed if len(fixed) == 2 else area, bool)
            yield sample, str(path)
