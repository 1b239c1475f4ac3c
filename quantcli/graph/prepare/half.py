"""Compute a float16 model in float32, as CPU kernels do anyway. Its ports keep their types."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, all_values, is_constant, is_optional_input, name_of
from quantcli.graph.protos import map_tensors
from quantcli.graph.storage import converted

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_SOURCE_TENSOR = "quantcli.half"


def half_source(weight: ir.Value) -> ir.TensorProtocol | None:
    """The float16 tensor that a weight was widened from."""
    return weight.meta.get(_SOURCE_TENSOR)


def widen_half(model: ir.Model) -> bool:
    """Whether it changed the model."""
    halves = [value for value in all_values(model) if value.dtype == _HALF]
    if not any(is_constant(value) and not is_optional_input(value) for value in halves):
        return False
    ports = [v for v in (*model.graph.inputs, *model.graph.outputs) if v.dtype == _HALF]
    if any(not isinstance(port.type, ir.TensorType) for port in ports):
        return False  # a sequence cannot be cast
    defaults = {value: value.const_value for value in model.graph.inputs}
    for value in halves:
        if value.const_value is not None and value not in defaults:
            value.meta[_SOURCE_TENSOR] = value.const_value
        if value not in model.graph.inputs:
            sequence = isinstance(value.type, ir.SequenceType)
            value.type = (
                ir.SequenceType(ir.TensorType(_FLOAT)) if sequence else ir.TensorType(_FLOAT)
            )
    map_tensors(model, lambda t: converted(t, _FLOAT) if t.dtype == _HALF else t)
    for value, default in defaults.items():
        value.const_value = default
    for node in model.graph.all_nodes():
        for name in _TYPE_ATTRIBUTES:
            attribute = node.attributes.get(name)
            if attribute is not None and np.array_equal(attribute.value, _HALF):
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
    editor = Editor(model)
    for port in dict.fromkeys(ports):
        if port.is_graph_input():
            _cast_input(editor, port)
        else:
            _cast_output(editor, port)
    return True


def _cast_input(editor: Editor, port: ir.Value) -> None:
    uses = list(port.uses())
    wide = editor.before(
        editor.model.graph[0], "Cast", [port], f"{name_of(port)}_float32", to=_FLOAT
    )
    wide.type, wide.shape = ir.TensorType(_FLOAT), port.shape
    for node, index in uses:
        node.replace_input_with(index, wide)


def _cast_output(editor: Editor, port: ir.Value) -> None:
    readers = list(port.uses())
    cast = editor.make("Cast", [port], f"{name_of(port)}_float16", to=_HALF)
    editor.model.graph.append(cast)
    editor.replace(port, cast.outputs[0], "float32")
    cast.outputs[0].type = ir.TensorType(_HALF)
    for node, index in (*readers, (cast, 0)):
        node.replace_input_with(index, port)
