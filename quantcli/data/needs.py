"""Say what data a model needs, and which flags give it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from quantcli.data.companions import Companions
from quantcli.data.conform import is_float, listed
from quantcli.data.inputs import (
    input_groups,
    picture_fact,
    sound_fact,
    takes_numbers,
    takes_pictures,
    takes_sound,
    takes_text,
)
from quantcli.data.pictures.steps import Preprocessing
from quantcli.data.pictures.ultralytics import read_ultralytics
from quantcli.data.reading import Reading
from quantcli.data.sounds.features import USUAL_RATE, choose_extractor
from quantcli.errors import InputError
from quantcli.graph.signature import Port, ids_port

_SOUND_NAME = re.compile("audio|wav|speech|sound|signal|samples|input_values|mix", re.IGNORECASE)


class Needs(NamedTuple):
    sentences: list[str]
    flags: list[str]  # with stand-in names for the user's own files


class _Way(NamedTuple):
    files: str
    flags: str


def data_needed(reading: Reading) -> Needs:
    ports = reading.ports
    if not ports:
        return Needs(["None: the model has no inputs."], ["--random 1"])
    arrays = "; ".join(f"{port.name}: {port_type(port)} {_shape_text(port)}" for port in ports)
    files = ".npy or .npz files" if len(ports) == 1 else ".npz files, with arrays by name,"
    sentences = [f"A folder of {files} that hold {arrays}."]
    flags = ["--data samples/"]
    groups = input_groups(ports)
    ways = [way for group in groups if (way := _way(group, reading))]
    if any(port.sequence for port in ports):
        sentences.append("A sequence needs --loader FILE.py:FUNCTION, which yields it as a list.")
        flags = ["--loader loader.py:batches"]
    elif len(ways) == len(groups):
        sentences.append(f"Or {'; and '.join(way.files for way in ways)}.")
        flags = [way.flags for way in ways]
    elif _is_one_table(ports):
        sentences.append(f"Or a table with the columns {listed(port.name for port in ports)}.")
        flags = ["--data rows.csv"]
    else:
        sentences.append("Or a recording of your program: quantcli record -o samples/ -- COMMAND.")
    if any(not isinstance(size, int) for port in ports for size in port.shape or ()):
        sentences.append("Dimensions that are not numbers may change from batch to batch.")
    return Needs(sentences, flags)


def port_type(port: Port) -> str:
    name = "unknown" if port.dtype is None else port.dtype.name.replace("object", "string")
    return f"sequence of {name}" if port.sequence else name


def _shape_text(port: Port) -> str:
    if port.shape is None:
        return "of any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in port.shape)}]"


def _way(ports: Sequence[Port], reading: Reading) -> _Way | None:
    """The usual files for one group of inputs, if there are any but arrays."""
    if takes_text(ports):
        return _text(ports, reading.companions)
    return _images(ports, reading) or _audio(ports, reading) or _table(ports)


def _text(ports: Sequence[Port], companions: Companions) -> _Way:
    files = "a text file, one sample a line"
    if ids_port(ports) is None or companions.tokenizer_path:
        return _Way(files, "--data samples.txt")
    return _Way(
        f"{files}, with the model's --tokenizer", "--data samples.txt --tokenizer tokenizer.json"
    )


def _images(ports: Sequence[Port], reading: Reading) -> _Way | None:
    if not takes_pictures(ports):
        return None
    port = next(port for port in ports if not picture_fact(port))
    is_declared = read_ultralytics(reading.model, Preprocessing()) is not None
    with suppress(InputError):  # it is for audio, or is reported once images are read
        is_declared |= reading.companions.image_processor is not None
    shape = port.shape or ()
    channels = {shape[1], shape[3]} if len(shape) == 4 else set()
    has_channels = channels & {1, 3} or any("chan" in str(size) for size in channels)
    if not (is_declared or has_channels):
        return None
    if is_declared or (port.dtype is not None and not is_float(port.dtype)):
        return _Way("a folder of images", "--data images/")
    settings = "--preprocessor, or with --mean and --std or --pixel-range as in training"
    return _Way(f"a folder of images, with {settings}", "--data images/")


def _audio(ports: Sequence[Port], reading: Reading) -> _Way | None:
    if not takes_sound(ports):
        return None
    port = next(port for port in ports if not sound_fact(port))
    try:
        choose_extractor(port, reading.unheard())
    except InputError:  # it takes features that are not built in
        return None
    if reading.companions.feature_extractor:
        return _Way("a folder of audio clips", "--data clips/")
    if _SOUND_NAME.search(" ".join(map(str, (port.name, *(port.shape or ())[1:])))):
        rate = reading.config.sample_rate or USUAL_RATE
        files = "a folder of audio clips, with --preprocessor or the model's --sample-rate"
        return _Way(files, f"--data clips/ --sample-rate {rate}")
    return None


def _table(ports: Sequence[Port]) -> _Way | None:
    shape = ports[0].shape or ()
    if len(ports) == 1 and len(shape) == 2 and isinstance(shape[1], int):
        return _Way(f"a table with {shape[1]} column(s) of numbers", "--data rows.csv")
    return None


def _is_one_table(ports: Sequence[Port]) -> bool:
    return takes_numbers(ports) and all((port.shape or ())[1:] in ((), (1,)) for port in ports)
