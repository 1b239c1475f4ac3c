"""Convert old graphs to an opset with per-channel scales, HardSwish and LayerNormalization."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.version_converter
import onnx_ir as ir

from quantcli.errors import InputError, first_line
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import op_name
from quantcli.graph.prepare.retired import spell_out_retired
from quantcli.graph.protos import from_proto, graph_protos, to_proto

WANTED_OPSET = 17
_PER_CHANNEL_OPSET = 13
_FIRST_RESIZE_OPSET = 10
_PLAIN_SCAN_OPSET = 9
_HIDDEN = "quantcli.hidden"
_COORDINATES = "coordinate_transformation_mode"
_ROUNDING = "nearest_mode"
# The retired mode's coordinates lie half a pixel further on, which another rounding makes up for.
_HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def raise_opset(model: ir.Model, path: Path) -> ir.Model:
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.opset_imports.setdefault("", WANTED_OPSET)
    if opset_of(model) < _PER_CHANNEL_OPSET:
        _refuse_batched_scan(model, path)
        _replace_retired_modes(model)
        _flatten_hardmax(model)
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


def set_opset(model: ir.Model, path: Path, version: int, why: str) -> ir.Model:
    try:
        return _convert(model, version)
    except Exception as error:  # the converter's errors share no base class
        raise InputError(
            f"{path}: cannot convert opset {opset_of(model)} to {version}, for {why} "
            f"({first_line(error)}). Export it again with opset {version}."
        ) from error


def _convert(model: ir.Model, version: int) -> ir.Model:
    proto, tensors = to_proto(model)
    # Exporters' shape notes are often wrong, and the converter stops at the first that is.
    del proto.graph.value_info[:]
    for port in proto.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    _hide_undefined(proto, opset_of(model))
    converted = onnx.version_converter.convert_version(proto, version)
    del converted.graph.value_info[:]
    # Only the graph is taken: the converter drops metadata and fills in the ports' shapes.
    graph = from_proto(converted, tensors).graph
    for ports, originals in (
        (graph.inputs, model.graph.inputs),
        (graph.outputs, model.graph.outputs),
    ):
        for port, original in zip(ports, originals, strict=True):
            port.type = original.type
            port.shape = original.shape
            port.doc_string = original.doc_string
            port.metadata_props.update(original.metadata_props)
    if opset_of(model) <= _FIRST_RESIZE_OPSET:
        _restore_coordinates(graph)
    del graph.opset_imports[_HIDDEN]
    for node in graph.all_nodes():
        node.domain = "" if node.domain == _HIDDEN else node.domain
    graph.metadata_props.update(model.graph.metadata_props)
    model.graph = graph
    spell_out_retired(model)
    return model


def _hide_undefined(proto: onnx.ModelProto, opset: int) -> None:
    """The converter stops at an operator that only a runtime defines, unless it has a domain."""
    proto.opset_import.add(domain=_HIDDEN, version=1)
    for graph in graph_protos(proto.graph):
        for node in graph.node:
            if not node.domain and not onnx.defs.has(node.op_type, opset):
                node.domain = _HIDDEN


def _refuse_batched_scan(model: ir.Model, path: Path) -> None:
    """The converter would drop its batch axis."""
    scans = any(op_name(node) == "Scan" for node in model.graph.all_nodes())
    if scans and opset_of(model) < _PLAIN_SCAN_OPSET:
        raise InputError(
            f"{path}: the Scan of opset {opset_of(model)} has a batch axis, and cannot be "
            f"converted to a later opset. Export it again with opset {_PLAIN_SCAN_OPSET} or later."
        )


def _flatten_hardmax(model: ir.Model) -> None:
    """Before conversion: an old Hardmax spans its axis and all that follow it."""
    editor = Editor(model)
    for node in [node for node in model.graph.all_nodes() if op_name(node) == "Hardmax"]:
        x = node.inputs[0]
        name = name_of(node.outputs[0])
        rows = editor.before(node, "Flatten", [x], name, axis=node.attributes.get_int("axis", 1))
        shape = editor.before(node, "Shape", [x], name)
        node.replace_input_with(0, rows)
        node.attributes.add(ir.AttrInt64("axis", 1))
        reshape = editor.make("Reshape", [node.outputs[0], shape], name)
        editor.follow(node.outputs[0], [reshape], "rows")
        node.outputs[0].shape = None


def _replace_retired_modes(model: ir.Model) -> None:
    """Before conversion: opset 13 dropped the mode that TensorFlow's exporter writes."""
    for node in _nearest_resizes(model.graph):
        rounding = _HALF_A_PIXEL_ON.get(node.attributes.get_string(_ROUNDING, "round_prefer_floor"))
        if rounding and node.attributes.get_string(_COORDINATES) == "tf_half_pixel_for_nn":
            node.attributes.add(ir.AttrString(_COORDINATES, "half_pixel"))
            node.attributes.add(ir.AttrString(_ROUNDING, rounding))


def _restore_coordinates(graph: ir.Graph) -> None:
    """After conversion: state what Upsample and the first Resize did, which later defaults do not.

    They measure from the corner, and round down unless they shrink.
    """
    for node in graph.all_nodes():
        if op_name(node) == "Resize":
            node.attributes.add(ir.AttrString(_COORDINATES, "asymmetric"))
    for node in _nearest_resizes(graph):
        scales = ir.convenience.get_const_tensor(node.inputs[2]) if node.inputs[2] else None
        shrinks = scales is not None and (scales.numpy() <= 1).all()
        node.attributes.add(ir.AttrString(_ROUNDING, "ceil" if shrinks else "floor"))


def _nearest_resizes(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph.all_nodes():
        if op_name(node) == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest":
            yield node


def check_attributes(model: ir.Model) -> None:
    """Raises ValueError. Operators that ONNX does not define are left to the runtime."""
    for node in model.graph.all_nodes():
        if node.domain or not onnx.defs.has(node.op_type, opset_of(model)):
            continue
        declared = onnx.defs.get_schema(node.op_type, opset_of(model)).attributes
        for name, attribute in node.attributes.items():
            given = getattr(onnx.defs.OpSchema.AttrType, attribute.type.name, None)
            if name in declared and declared[name].type != given:
                raise ValueError(f"the {name!r} of a {node.op_type} has the wrong type")
        if node.op_type == "Conv" and not _groups_fit(node):
            raise ValueError("a Conv's groups do not divide its output channels")


def _groups_fit(conv: ir.Node) -> bool:
    groups = conv.attributes.get_int("group", 1)
    weight = conv.inputs[1:2]
    tensor = weight[0].const_value if weight and weight[0] else None
    return groups > 0 and not (
        tensor is not None and tensor.shape and tensor.shape.numpy()[0] % groups
    )
