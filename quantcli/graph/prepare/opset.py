"""Convert old graphs to an opset with per-channel scales, HardSwish and LayerNormalization."""

from pathlib import Path

import onnx.version_converter
import onnx_ir as ir

from quantcli.errors import InputError, first_line
from quantcli.graph.prepare.resize import (
    FIRST_RESIZE_OPSET,
    replace_retired_modes,
    restore_rounding,
)
from quantcli.graph.protos import from_proto, to_proto

WANTED_OPSET = 17
_PER_CHANNEL_OPSET = 13


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def raise_opset(model: ir.Model, path: Path) -> ir.Model:
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.opset_imports.setdefault("", WANTED_OPSET)
    if opset_of(model) < _PER_CHANNEL_OPSET:
        replace_retired_modes(model)
    failure: Exception | None = None
    for version in (WANTED_OPSET, _PER_CHANNEL_OPSET):
        if opset_of(model) >= version:
            return model
        try:
            return _convert(model, version)
        except Exception as error:  # the converter's errors share no base class
            failure = error
    assert failure is not None
    raise InputError(
        f"{path}: cannot convert opset {opset_of(model)} to {_PER_CHANNEL_OPSET} "
        f"({first_line(failure)}). Export it again with opset {WANTED_OPSET} or later."
    ) from failure


def _convert(model: ir.Model, version: int) -> ir.Model:
    proto, tensors = to_proto(model)
    # Exporters' shape notes are often wrong, and the converter stops at the first that is.
    del proto.graph.value_info[:]
    for port in proto.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    converted = onnx.version_converter.convert_version(proto, version)
    del converted.graph.value_info[:]
    # Only the graph is taken: the converter drops metadata and fills in the ports' shapes.
    graph = from_proto(converted, tensors).graph
    for ports, originals in (
        (graph.inputs, model.graph.inputs),
        (graph.outputs, model.graph.outputs),
    ):
        for port, original in zip(ports, originals, strict=True):
            port.type, port.shape = original.type, original.shape
            port.doc_string = original.doc_string
            port.metadata_props.update(original.metadata_props)
    if opset_of(model) == FIRST_RESIZE_OPSET:
        restore_rounding(graph)
    graph.metadata_props.update(model.graph.metadata_props)
    model.graph = graph
    return model
