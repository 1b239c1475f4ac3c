"""ONNX's own test data: a folder a batch, holding input_0.pb, input_1.pb and so on."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from quantcli.data.conform import describe_ports
from quantcli.data.reading import RawBatch, RawBatches, Reading, check_size, corrupt
from quantcli.errors import InputError, first_line
from quantcli.graph.signature import Port


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    sets = reading.sample([list(files) for _, files in groupby(paths, lambda path: path.parent)])
    return RawBatches(_batches(sets, reading), len(sets))


def _batches(sets: Sequence[Sequence[Path]], reading: Reading) -> Iterator[RawBatch]:
    ports = reading.ports
    for files in sets:
        with reading.skipping_bad():
            numbered = {int(file.stem.rpartition("_")[2]): file for file in files}
            if any(index not in numbered for index in range(len(ports))):
                raise InputError(
                    f"{files[0].parent}: needs input_0.pb to input_{len(ports) - 1}.pb, for "
                    f"{describe_ports(ports)}. Add the missing files."
                )
            values = [_parse(numbered[index], port) for index, port in enumerate(ports)]
            names = [port.name for port in ports]
            if {name for name, _ in values} == set(names):  # else the names mean nothing
                names = [name for name, _ in values]
            arrays = {name: value for name, (_, value) in zip(names, values, strict=True)}
            yield RawBatch(arrays, [str(files[0].parent)])


def _parse(path: Path, port: Port) -> tuple[str, Any]:
    try:
        check_size(path.stat().st_size, path, "Save smaller batches.")
        if port.sequence:
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            return sequence.name, [_array(tensor) for tensor in sequence.tensor_values]
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        return tensor.name, _array(tensor)
    except InputError:
        raise
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise corrupt(path, f"is not an ONNX tensor ({first_line(error)})") from error


def _array(tensor: onnx.TensorProto) -> Any:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its values are in another file")
    return numpy_helper.to_array(tensor)
