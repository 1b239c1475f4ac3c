"""Read a model file, and say clearly what is wrong with one that cannot be read."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx.numpy_helper import from_array, to_array

from quantcli.errors import InputError, first_line
from quantcli.files import PathLike, refuse_lfs_pointer
from quantcli.graph.inline import OWN_FILE, parse_without_weights
from quantcli.graph.protos import external_fields, from_proto, point_at, tensor_protos, to_proto
from quantcli.graph.storage import LARGE_BYTES, FileTensor, spill

MAX_NESTING = 16
_MAX_DENSE_BYTES = 1 << 30  # of a graph's sparse tensors together
_MOST_PARSED_BYTES = 1 << 28  # the weights of a larger file are left where they lie
MAX_FILE_BYTES = 2**31  # protobuf's own limit; larger models keep their weights outside


@dataclass(frozen=True)
class Source:
    """A model as its author wrote it. Large tensors stay on disk until they are asked for."""

    path: Path
    model: ir.Model
    files: tuple[Path, ...]  # the model file, then its external data

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def load_model(path: PathLike) -> Source:
    path = Path(path)
    proto = _parse(path)
    _check_nesting(path, proto.graph, 0)
    files = {path: None}
    tensors = dict[str, FileTensor]()
    try:
        _make_dense(proto.graph)
        for tensor in tensor_protos(proto):
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"tensor {tensor.name!r} has a negative dimension")
            if fields := external_fields(tensor):
                file = _data_file(path, fields.get("location", ""))
                files[file] = None
                stored = _external(file, int(fields.get("offset", 0)), tensor)
                if file is path and int(fields.get("length", 0)) != stored.nbytes:
                    raise ValueError(f"tensor {tensor.name!r} does not have {stored.nbytes} bytes")
                _set_aside(tensor, stored, tensors)
            else:
                _spill_if_large(tensor, tensors)
        # A fresh parse, because protobuf frees the cleared weights only with the whole message.
        model = from_proto(onnx.ModelProto.FromString(proto.SerializeToString()), tensors)
        to_proto(model)  # some damage, such as a name that is no text, shows only on the way back
    except InputError:
        raise
    except (ir.serde.SerdeError, ValueError, TypeError, LookupError) as error:
        cause = first_line(_root_cause(error))
        raise InputError(f"{path}: not a valid ONNX graph ({cause}). Export it again.") from error
    return Source(path, model, tuple(files))


def model_files(path: Path) -> list[Path]:
    """The model file, then its external data. Quicker than loading, as no weight is copied."""
    external = filter(None, map(external_fields, tensor_protos(_parse(path))))
    locations = dict.fromkeys(fields.get("location", "") for fields in external)
    return list(dict.fromkeys([path, *(_data_file(path, location) for location in locations)]))


def _parse(path: Path) -> onnx.ModelProto:
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give the .onnx file itself.")
    try:
        size = path.stat().st_size
        if size >= MAX_FILE_BYTES:
            raise InputError(f"{path}: no ONNX file can be over 2 GB. Save it with external data.")
        with path.open("rb") as file:
            proto = _parse_file(path, file, size)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path to the model.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}). Check its access.") from error
    if not (proto.graph.output and proto.opset_import):
        raise InputError(
            f"{path}: truncated, or not an ONNX model ({size:,} bytes). Download or "
            "export it again."
        )
    return proto


def _parse_file(path: Path, file: BinaryIO, size: int) -> onnx.ModelProto:
    """An empty message, if the file is damaged."""
    if size > _MOST_PARSED_BYTES:
        with suppress(DecodeError, ValueError):
            return parse_without_weights(file)
    else:
        content = file.read()
        refuse_lfs_pointer(path, content[:64])
        with suppress(DecodeError):
            return onnx.ModelProto.FromString(content)
    return onnx.ModelProto()


def _root_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _root_cause(error.__cause__)


def _check_nesting(path: Path, graph: onnx.GraphProto, depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(
            f"{path}: subgraphs nest more than {MAX_NESTING} deep. Flatten the control flow."
        )
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _check_nesting(path, attribute.g, depth + 1)


def _data_file(model: Path, location: str) -> Path:
    """The path is checked as written. Symlinks are followed: model caches are made of them."""
    if location == OWN_FILE:
        return model
    normal = PurePosixPath(os.path.normpath(location.replace("\\", "/")))
    if not location or PureWindowsPath(location).anchor or ".." in normal.parts:
        raise InputError(
            f"{model}: external data {location!r} points outside the model's folder. Save the "
            "model again with its data beside it."
        )
    for folder in (model.parent, model.resolve().parent):
        if (folder / normal).is_file():
            return folder / normal
    raise InputError(
        f"{model}: its external data {location!r} is missing. Copy it beside the model."
    )


def _external(file: Path, offset: int, proto: onnx.TensorProto) -> FileTensor:
    tensor = FileTensor(file.resolve(), offset, ir.DataType(proto.data_type), proto.dims)
    if offset < 0 or offset + tensor.nbytes > file.stat().st_size:
        with file.open("rb") as stream:
            refuse_lfs_pointer(file, stream.read(64))
        raise InputError(f"{file}: truncated before tensor {proto.name!r}. Download it again.")
    return tensor


def _spill_if_large(proto: onnx.TensorProto, tensors: dict[str, FileTensor]) -> None:
    tensor = ir.serde.deserialize_tensor(proto)
    if tensor.dtype == ir.DataType.STRING:
        return
    content = tensor.tobytes()
    if len(content) != tensor.nbytes:
        raise ValueError(f"tensor {proto.name!r} has {len(content)} of {tensor.nbytes} bytes")
    if len(content) >= LARGE_BYTES:
        _set_aside(proto, spill([content], tensor.dtype, proto.dims), tensors)


def _set_aside(proto: onnx.TensorProto, tensor: FileTensor, tensors: dict[str, FileTensor]) -> None:
    if tensor.nbytes < LARGE_BYTES:
        proto.ClearField("data_location")
        del proto.external_data[:]
        proto.raw_data = tensor.tobytes()
    else:
        point_at(proto, str(len(tensors)), 0, tensor.nbytes)
        tensors[str(len(tensors))] = tensor


def _make_dense(graph: onnx.GraphProto) -> None:
    """Turn sparse initializers into plain ones, because onnx-ir would drop them."""
    room = _MAX_DENSE_BYTES
    for sparse in graph.sparse_initializer:
        name = sparse.values.name
        size = math.prod(sparse.dims)
        if any(external_fields(part) is not None for part in (sparse.values, sparse.indices)):
            raise ValueError(f"sparse tensor {name!r} has external data")
        values = to_array(sparse.values)
        places = to_array(sparse.indices)
        room -= size * values.itemsize
        if room < 0:
            raise ValueError(f"sparse tensors, up to {name!r}, are over 1 GB once dense")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        flat = np.ravel_multi_index(tuple(places.T), dense.shape) if places.ndim == 2 else places
        dense.flat[flat] = values
        graph.initializer.append(from_array(dense, name))
    del graph.sparse_initializer[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _make_dense(attribute.g)
