"""Find an image size that runs, for a model that declares any size but needs a certain one."""

from contextlib import suppress
from dataclasses import replace

from quantcli.data.dimensions import IMAGE_SIDE
from quantcli.data.filler import random_batches
from quantcli.data.pictures.steps import Size
from quantcli.data.reading import Reading
from quantcli.data.token_inputs import role_of
from quantcli.errors import InputError
from quantcli.graph.interface import Port
from quantcli.graph.session import Session, unoptimized

USUAL_SIZE = IMAGE_SIDE, IMAGE_SIDE
# After the usual: networks that halve the size many times, then readers of lines of text.
_SIZES = (USUAL_SIZE, (256, 256), (384, 384), (48, 320), (32, 320), (32, 32))


def unusual_image_size(reading: Reading) -> Size | None:
    """None if the size is given, if the usual one runs, or if none does."""
    config = reading.config
    if config.image_size or config.shape or not any(map(_is_free_image, reading.ports)):
        return None
    try:
        session = Session(reading.model, "model", threads=config.threads, adjust=unoptimized)
    except InputError:  # reported by the step that runs the model, which knows its name
        return None
    for size in _SIZES:
        with suppress(InputError):
            trial = replace(config, image_size=size, batch_size=None)
            session.run(next(random_batches(reading.model, 1, trial)))
            return None if size == USUAL_SIZE else size
    return None


def _is_free_image(port: Port) -> bool:
    shape = port.shape or ()
    free = sum(not isinstance(size, int) for size in shape[1:])
    return len(shape) == 4 and free >= 2 and role_of(port) is None
