"""Hand a model to a runtime as a small file, with its weights in scratch files beside it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from quantcli.files import is_utf8
from quantcli.graph.load import load_model
from quantcli.graph.protos import external_fields, point_at, tensor_protos, to_proto
from quantcli.graph.storage import FileTensor, byte_chunks, scratch, spill, write_scratch

_scratch_copies: weakref.WeakKeyDictionary[FileTensor, FileTensor] = weakref.WeakKeyDictionary()


@contextmanager
def as_file(model: ir.Model | Path) -> Iterator[Path]:
    """A path that any runtime can open, for as long as the block lasts."""
    if isinstance(model, Path) and is_utf8(model):
        yield model
        return
    model = load_model(model).model if isinstance(model, Path) else model
    proto, tensors = to_proto(model)
    for header in tensor_protos(proto):
        if fields := external_fields(header):
            tensor = _in_scratch(tensors[fields["location"]])
            point_at(header, str(tensor.location), tensor.offset or 0, tensor.nbytes)
    path = scratch().new_file(".onnx")
    write_scratch(path, [proto.SerializeToString()])
    try:
        yield path
    finally:
        path.unlink()


def _in_scratch(tensor: FileTensor) -> FileTensor:
    if Path(tensor.base_dir) == scratch().path:
        return tensor
    if tensor not in _scratch_copies:
        _scratch_copies[tensor] = spill(byte_chunks(tensor), tensor.dtype, tensor.shape.numpy())
    return _scratch_copies[tensor]
