"""Files of rows. The model's inputs decide whether they are read for text, media or numbers."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from quantcli.data.conform import describe_ports
from quantcli.data.inputs import (
    input_groups,
    takes_numbers,
    takes_pictures,
    takes_sound,
    takes_text,
)
from quantcli.data.readers import datasets, numbers, text
from quantcli.data.reading import RawBatches, Reading
from quantcli.data.records import ARROW_SUFFIXES, open_records
from quantcli.data.records.assignment import assign_columns, named_columns
from quantcli.data.records.record import Records
from quantcli.errors import InputError
from quantcli.graph.signature import ids_port


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    if takes_text(reading.ports) and not _are_numbers(paths, reading):
        return text.read(paths, reading)
    first = _first_with_rows(paths, reading)
    is_named = _names_every_input(first, reading)
    if paths[0].suffix.lower() in ARROW_SUFFIXES and _wants_media(first, is_named, reading):
        return datasets.read(paths, reading)
    if not (is_named or takes_numbers(reading.ports)):
        raise InputError(
            f"{paths[0]}: lists no sample files, and has no column for each of the model's inputs: "
            f"{describe_ports(reading.ports)}. Give the samples' folder, .npz or .npy arrays, or "
            "a --loader."
        )
    sources = []
    for path in paths:
        with reading.skipping_bad():
            sources.append(open_records(path, reading))
    return numbers.read(sources, reading)


def names_every_input(paths: Sequence[Path], reading: Reading) -> bool:
    return _names_every_input(_first_with_rows(paths, reading), reading)


def _names_every_input(first: Records | None, reading: Reading) -> bool:
    return first is not None and len(named_columns(first.head(), reading.ports)) == len(
        reading.ports
    )


def fills_fixed_widths(path: Path, reading: Reading) -> bool:
    """Whether its numbers are just those that the model takes."""
    ports = reading.ports
    is_fixed = all(isinstance(size, int) for port in ports for size in (port.shape or ())[1:])
    if is_fixed and takes_numbers(ports):
        with suppress(InputError):
            source = open_records(path, reading.unheard())
            return bool(assign_columns(source, source.head(), reading.unheard()))
    return False


def _are_numbers(paths: Sequence[Path], reading: Reading) -> bool:
    """For inputs that may take token ids, by their type or by one's name."""
    ids = ids_port(reading.ports)
    if len(input_groups(reading.ports)) > 1:
        return True
    if ids is None or ids.role == "ids" or reading.companions.tokenizer_path:
        return False
    return fills_fixed_widths(paths[0], reading)


def _wants_media(first: Records | None, is_named: bool, reading: Reading) -> bool:
    if not (takes_pictures(reading.ports) or takes_sound(reading.ports)):
        return False
    if first and first.media_columns:
        asked = set(reading.config.column)
        return not (asked and takes_numbers(reading.ports)) or bool(asked & {*first.media_columns})
    return not (is_named or takes_numbers(reading.ports))


def _first_with_rows(paths: Sequence[Path], reading: Reading) -> Records | None:
    for path in paths:
        with suppress(InputError):  # reported when the file's turn comes
            source = open_records(path, reading.unheard())
            if source.head():
                return source
    return None
