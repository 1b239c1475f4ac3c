"""Image files, one a sample."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports, is_float
from quantcli.data.inputs import picture_fact, takes_pictures
from quantcli.data.pictures.choose import choose_preprocessing
from quantcli.data.pictures.depth import DeepImages
from quantcli.data.pictures.steps import Preprocessing
from quantcli.data.reading import RawBatches, Reading, SampleFile
from quantcli.data.stacking import in_batches
from quantcli.errors import InputError
from quantcli.graph.signature import Port

if TYPE_CHECKING:
    from quantcli.data.pictures.pixels import Picture


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    chosen = reading.sample(paths)
    return read_files(chosen, len(chosen), paths[0], reading)


def read_files(
    files: Iterable[SampleFile], count: int | None, first: Path, reading: Reading
) -> RawBatches:
    if not takes_pictures(reading.ports):
        raise InputError(
            f"{first}: is an image, but the model takes {describe_ports(reading.ports)}. Give "
            ".npz files with those arrays, or make them in a --loader."
        )
    port = next(port for port in reading.ports if not picture_fact(port))
    steps = choose_preprocessing(port, reading)
    for other in reading.ports:
        if (fact := picture_fact(other)) not in (None, "mask"):
            reading.notes.append(f"Input {other.name!r} gets each picture's {fact}.")
    samples = _samples(files, port, steps, reading)
    return in_batches(samples, count, port, reading, rank=3, same_shape=bool(steps.size))


def _samples(
    files: Iterable[SampleFile], port: Port, steps: Preprocessing, reading: Reading
) -> Iterator[tuple[dict[str, Array], str]]:
    from quantcli.data.pictures.pixels import load_picture  # Pillow is slow to import

    deep = DeepImages(reading.config.image_white)
    takes_integers = port.dtype is not None and not is_float(port.dtype)
    for path in files:
        with reading.skipping_bad():
            picture = load_picture(path, steps, deep)
            pixels = np.rint(picture.pixels) if takes_integers else picture.pixels
            facts = {p.name: _fact(p, picture, steps) for p in reading.ports if p is not port}
            yield {port.name: pixels} | facts, str(path)
    deep.warn(reading)


def _fact(port: Port, picture: "Picture", steps: Preprocessing) -> Array:
    scales = np.divide(picture.resized, picture.original)
    match picture_fact(port):
        case "width and height":
            return np.array(picture.original[::-1])
        case "height and width":
            return np.array(picture.original)
        case "resized height and width":
            return np.array(picture.resized)
        case "resized height, width and scale":
            return np.array([*picture.resized, scales[0]])
        case "scale factors":
            # One for both axes; PaddleDetection's y and x; or MMDetection's x, y, x and y.
            forms = {1: scales[:1], 4: np.tile(scales[::-1], 2)}
            width = port.shape[-1] if port.shape else None
            return forms.get(width, scales) if isinstance(width, int) else scales
    return _mask(port, picture, steps)


def _mask(port: Port, picture: "Picture", steps: Preprocessing) -> Array:
    """True where there is no padding. Some exports fix it at a size that is not the picture's."""
    area = picture.pixels.shape[:2] if steps.channels_last else picture.pixels.shape[1:]
    filled = (steps.crop or picture.resized) if steps.pad else area
    fixed = [size for size in (port.shape or ())[1:] if isinstance(size, int)]
    height, width = fixed if len(fixed) == 2 else area
    rows = np.arange(height) * area[0] < filled[0] * height
    columns = np.arange(width) * area[1] < filled[1] * width
    return np.outer(rows, columns)
