"""Read a model file but not its weights, which become references to where they lie in it.

Protobuf parses a message only whole, and would hold every weight twice. A message is a run of
fields, so the few that lead to the weights are taken apart here.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import onnx

from quantcli.graph.protos import point_at
from quantcli.graph.storage import LARGE_BYTES

OWN_FILE = "quantcli:this file"  # the location of such a weight
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_LONGEST_VARINT_BITS = 70


class _Field(NamedTuple):
    number: int
    start: int
    content: int  # where it starts, after the field's tag and length
    stop: int


def parse_without_weights(file: BinaryIO) -> onnx.ModelProto:
    """It raises a ValueError or a DecodeError for a damaged file."""
    model = onnx.ModelProto()
    for field in _fields(file, 0, file.seek(0, os.SEEK_END)):
        if field.number != onnx.ModelProto.GRAPH_FIELD_NUMBER:
            model.MergeFromString(_read(file, field))
            continue
        for part in _fields(file, field.content, field.stop):
            if part.number == onnx.GraphProto.INITIALIZER_FIELD_NUMBER:
                _parse_tensor(file, part, model.graph.initializer.add())
            else:
                model.graph.MergeFromString(_read(file, part))
    return model


def _parse_tensor(file: BinaryIO, message: _Field, tensor: onnx.TensorProto) -> None:
    data = None
    for field in _fields(file, message.content, message.stop):
        is_large = field.stop - field.content >= LARGE_BYTES
        if field.number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER and is_large:
            data = field
        else:
            tensor.MergeFromString(_read(file, field))
    if data:
        point_at(tensor, OWN_FILE, data.content, data.stop - data.content)


def _fields(file: BinaryIO, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        file.seek(start)
        number, wire_type = divmod(_varint(file), 8)
        if wire_type == _LENGTH_DELIMITED:
            length = _varint(file)
        elif wire_type == _VARINT:
            _varint(file)
            length = 0
        elif wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        else:
            raise ValueError(f"a field has the wire type {wire_type}")
        content = file.tell()
        if content + length > stop:
            raise ValueError("a field is cut short")
        yield _Field(number, start, content, content + length)
        start = content + length


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, _LONGEST_VARINT_BITS, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number is cut short")


def _read(file: BinaryIO, field: _Field) -> bytes:
    file.seek(field.start)
    return file.read(field.stop - field.start)
