"""Write a model: one file where that fits, and external data beside it where not."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from quantcli.files import atomic_write, fitted_name, output_target
from quantcli.graph.protos import external_fields, point_at, tensor_protos, to_proto
from quantcli.graph.storage import FileTensor, byte_chunks

# Below protobuf's 2 GB limit, with room for the graph.
MAX_INLINE_BYTES = 1_900_000_000
_ALIGNMENT = 4096
_DIGEST_DIGITS = 12
_GRAPH_FIELD = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER_FIELD = onnx.GraphProto.INITIALIZER_FIELD_NUMBER


def save_model(
    model: ir.Model, path: Path, keep: tuple[Path, ...] = (), *, data_name: str | None = None
) -> None:
    """Write `path` whole or not at all. Data files of an earlier output go, unless in `keep`.

    External data is named for its content, so that an earlier model's is never written over. In a
    new folder it may have the `data_name` that a loader expects.
    """
    proto, tensors = to_proto(model)
    if sum(tensor.nbytes for tensor in tensors.values()) <= MAX_INLINE_BYTES:
        data = None
        _write_inline(proto, tensors, path)
    else:
        data = _write_external(proto, tensors, path, data_name)
    target = output_target(path)
    ours = re.compile(rf"{re.escape(_data_stem(target))}\.[0-9a-f]{{{_DIGEST_DIGITS}}}\.data")
    kept = {file.resolve() for file in keep}
    for file in target.parent.iterdir():
        if ours.fullmatch(file.name) and file != data and file.resolve() not in kept:
            file.unlink()


def _write_inline(proto: onnx.ModelProto, tensors: dict[str, FileTensor], path: Path) -> None:
    """Frame the large initializers by hand, so that they stream from disk to disk."""
    large = [tensor for tensor in proto.graph.initializer if external_fields(tensor)]
    small = [tensor for tensor in proto.graph.initializer if not external_fields(tensor)]
    del proto.graph.initializer[:]
    proto.graph.initializer.extend(small)
    for nested in tensor_protos(proto):
        if fields := external_fields(nested):
            nested.CopyFrom(_header(nested))
            nested.raw_data = tensors[fields["location"]].tobytes()
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    weights = [tensors[(external_fields(tensor) or {})["location"]] for tensor in large]
    heads = [_initializer_head(t, weight.nbytes) for t, weight in zip(large, weights, strict=True)]
    length = len(graph) + sum(map(len, heads)) + sum(weight.nbytes for weight in weights)
    with atomic_write(path) as file:
        file.write(_field(_GRAPH_FIELD, length) + graph)
        for head, weight in zip(heads, weights, strict=True):
            file.write(head)
            file.writelines(byte_chunks(weight))
        file.write(proto.SerializeToString())


def _header(tensor: onnx.TensorProto) -> onnx.TensorProto:
    return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)


def _initializer_head(tensor: onnx.TensorProto, length: int) -> bytes:
    """An initializer's encoding, up to where its raw data starts."""
    raw_data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, length)
    head = _header(tensor).SerializeToString() + raw_data
    return _field(_INITIALIZER_FIELD, len(head) + length) + head


def _field(number: int, length: int) -> bytes:
    return bytes([number << 3 | 2, *_varint(length)])


def _varint(value: int) -> Iterator[int]:
    while value >= 0x80:
        yield value & 0x7F | 0x80
        value >>= 7
    yield value


def _write_external(
    proto: onnx.ModelProto, tensors: dict[str, FileTensor], path: Path, name: str | None
) -> Path:
    placed = [
        (header, tensors[fields["location"]])
        for header in tensor_protos(proto)
        if (fields := external_fields(header))
    ]
    target = output_target(path)
    if name is None:
        name = f"{_data_stem(target)}.{_digest(tensor for _, tensor in placed)}.data"
    data = target.with_name(name)
    existed = data.exists()
    with atomic_write(data) as file:
        for header, tensor in placed:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            point_at(header, data.name, file.tell(), tensor.nbytes)
            file.writelines(byte_chunks(tensor))
    try:
        with atomic_write(path) as file:
            file.write(proto.SerializeToString())
    except BaseException:
        if not existed:
            data.unlink()
        raise
    return data


def _digest(tensors: Iterable[FileTensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        for chunk in byte_chunks(tensor):
            digest.update(chunk)
    return digest.hexdigest()[:_DIGEST_DIGITS]


def _data_stem(model: Path) -> str:
    """The model's name, as UTF-8 and short enough to begin the name of its data file."""
    name = os.fsencode(model.name).decode("utf-8", "backslashreplace").replace("\\x", "%")
    ending = f".{'0' * _DIGEST_DIGITS}.data"
    return fitted_name(name, ending).removesuffix(ending)
