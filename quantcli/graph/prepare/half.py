"""Compute a float16 or bfloat16 model in float32, as CPU kernels do anyway.

Its ports keep their types, and a record of what was 16 bits lets emission go back to them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, all_values, is_constant, is_optional_input, name_of
from quantcli.graph.element_types import element_types
from quantcli.graph.protos import map_tensors
from quantcli.graph.storage import converted

HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_FLOAT = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_SOURCE_TENSOR = "quantcli.half"
_SOURCE_TYPES = "quantcli.source_types"


class HalfNode(NamedTuple):
    """A node that computed in 16 bits, and the places where even it had float32."""

    op_type: str
    float_inputs: frozenset[int] = frozenset()
    float_outputs: frozenset[int] = frozenset()


@dataclass(frozen=True)
class SourceTypes:
    """Where a model had 16 bits before it was widened. Nodes and tensors are given by name."""

    half: ir.DataType
    nodes: Mapping[str, HalfNode]
    float_nodes: frozenset[str]  # all the others
    subgraph_ports: frozenset[str]


def half_source(weight: ir.Value) -> ir.TensorProtocol | None:
    """The 16-bit tensor that a weight was widened from."""
    return weight.meta.get(_SOURCE_TENSOR)


def source_types(model: ir.Model) -> SourceTypes | None:
    """None unless the model computed in one 16-bit type before it was widened."""
    return model.graph.meta.get(_SOURCE_TYPES)


def widen_half(model: ir.Model) -> bool:
    """Whether it changed the model."""
    halves = [value for value in all_values(model) if value.dtype in HALF_TYPES]
    if not any(is_constant(value) and not is_optional_input(value) for value in halves):
        return False
    outer = (*model.graph.inputs, *model.graph.outputs)
    ports = {port: port.dtype for port in outer if port.dtype in HALF_TYPES}
    if any(not isinstance(port.type, ir.TensorType) for port in ports):
        return False  # a sequence cannot be cast
    model.graph.meta[_SOURCE_TYPES] = _record_types(model, halves)
    inputs = [(value, value.type, value.const_value) for value in model.graph.inputs]
    for value in halves:
        if value.const_value is not None and not value.is_graph_input():
            value.meta[_SOURCE_TENSOR] = value.const_value
    retype_as_float32(model, HALF_TYPES)
    for value, declared, default in inputs:
        value.type = declared
        value.const_value = default
    editor = Editor(model)
    for port, half in ports.items():
        if port.is_graph_input():
            _cast_input(editor, port)
        else:
            _cast_output(editor, port, half)
    return True


def retype_as_float32(model: ir.Model, dtypes: Collection[ir.DataType]) -> None:
    """Every tensor of those types, the model's ports among them."""
    for value in all_values(model):
        if value.dtype not in dtypes:
            continue
        if isinstance(value.type, ir.SequenceType):
            value.type = ir.SequenceType(ir.TensorType(_FLOAT))
        else:
            value.type = ir.TensorType(_FLOAT)
    map_tensors(model, lambda t: converted(t, _FLOAT) if t.dtype in dtypes else t)
    for node in model.graph.all_nodes():
        for name in _TYPE_ATTRIBUTES:
            attribute = node.attributes.get(name)
            if attribute is not None and any(np.array_equal(attribute.value, t) for t in dtypes):
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)


def _record_types(model: ir.Model, halves: Sequence[ir.Value]) -> SourceTypes | None:
    half = halves[0].dtype
    if half is None or any(value.type != ir.TensorType(half) for value in halves):
        return None  # both types, or a sequence, which no Cast could take back
    types = element_types(model)

    def floats(values: Sequence[ir.Value | None]) -> frozenset[int]:
        return frozenset(i for i, v in enumerate(values) if v and types.get(v) == _FLOAT)

    nodes = {
        name_of(node): HalfNode(node.op_type, floats(node.inputs), floats(node.outputs))
        for node in model.graph.all_nodes()
        if node.op_type != "Cast"
        if any(value and types.get(value) == half for value in (*node.inputs, *node.outputs))
    }
    others = frozenset(map(name_of, model.graph.all_nodes())).difference(nodes)
    ports = (port for graph in model.graph.subgraphs() for port in (*graph.inputs, *graph.outputs))
    half_ports = frozenset(name_of(port) for port in ports if types.get(port) == half)
    return SourceTypes(half, nodes, others, half_ports) if nodes else None


def _cast_input(editor: Editor, port: ir.Value) -> None:
    uses = list(port.uses())
    wide = editor.before(
        editor.model.graph[0], "Cast", [port], f"{name_of(port)}_float32", to=_FLOAT
    )
    wide.type = ir.TensorType(_FLOAT)
    wide.shape = port.shape
    for node, index in uses:
        node.replace_input_with(index, wide)


def _cast_output(editor: Editor, port: ir.Value, half: ir.DataType) -> None:
    readers = list(port.uses())
    cast = editor.make("Cast", [port], f"{name_of(port)}_float16", to=half)
    editor.model.graph.append(cast)
    editor.replace(port, cast.outputs[0], "float32")
    cast.outputs[0].type = ir.TensorType(half)
    for node, index in (*readers, (cast, 0)):
        node.replace_input_with(index, port)
