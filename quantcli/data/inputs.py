"""Which of a model's inputs a picture, a clip, a text or a row of numbers can fill."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

from quantcli.data.conform import is_float
from quantcli.data.texts.tokens import text_inputs
from quantcli.graph.signature import Port, ids_port

PictureFact: TypeAlias = Literal[
    "mask",
    "width and height",
    "height and width",
    "resized height and width",
    "scale factors",
    "resized height, width and scale",
]
SoundFact: TypeAlias = Literal["mask", "length", "rate"]

# By the names that exporters give; the first match wins.
_PICTURE_FACTS: dict[PictureFact, str] = {
    "mask": r"pixel_mask",
    "width and height": r"orig_target_sizes?",  # RT-DETR and D-FINE
    "resized height and width": r"im_shape",  # PaddleDetection
    "scale factors": r"(im_)?scale_factors?",
    "resized height, width and scale": r"im_info",  # Detectron
    "height and width": r"((ori|orig|original|target|im|img|image)_)+(size|shape|hw)s?",
}
_LENGTH = re.compile(r"(^|_)(len|length|num_?samples|n_?samples)s?(_|$)", re.IGNORECASE)
_RATE = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)


def picture_fact(port: Port) -> PictureFact | None:
    for fact, name in _PICTURE_FACTS.items():
        if re.fullmatch(name, port.name, re.IGNORECASE):
            return fact if fact == "mask" or len(port.shape or ()) <= 2 else None
    return None


def sound_fact(port: Port) -> SoundFact | None:
    if port.role == "mask":
        return "mask"
    is_one_number = len(port.shape or ()) <= 1 or (port.shape or ())[1:] == (1,)
    if is_one_number and _LENGTH.search(port.name):
        return "length"
    if is_one_number and _RATE.fullmatch(port.name):
        return "rate"
    return None


def takes_pictures(ports: Sequence[Port]) -> bool:
    others = [port for port in ports if not picture_fact(port)]
    return len(others) == 1 and (others[0].shape is None or len(others[0].shape) in (3, 4))


def takes_sound(ports: Sequence[Port]) -> bool:
    others = [port for port in ports if not sound_fact(port)]
    if len(others) != 1 or others[0].dtype is None:
        return False
    return is_float(others[0].dtype) and len(others[0].shape or ()) <= 3


def takes_text(ports: Sequence[Port]) -> bool:
    return ids_port(ports) is not None or (len(ports) == 1 and ports[0].dtype == object)


def takes_numbers(ports: Sequence[Port]) -> bool:
    """Whether a table's row could fill every input."""
    return all(port.shape and len(port.shape) <= 2 and not port.sequence for port in ports)


def input_groups(ports: Sequence[Port]) -> list[list[Port]]:
    """The inputs, parted by the kind of data that fills them: pictures, whatever else, and text."""
    text = [port for port in text_inputs(ports) if not picture_fact(port)]
    rest = [port for port in ports if port not in text]
    pictures = [port for port in rest if len(port.shape or ()) == 4 and not picture_fact(port)]
    if len(pictures) == 1:
        pictures += [port for port in rest if picture_fact(port)]
    elif takes_pictures(ports):
        return [list(ports)]
    else:
        pictures = []
    rest = [port for port in rest if port not in pictures]
    return [group for group in (pictures, rest, text) if group]
