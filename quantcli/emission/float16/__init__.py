"""Compute in float16 whatever safely can. Every graph's inputs and outputs keep their types."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.emission.float16.safety import needing_float32
from quantcli.graph.edit import (
    Editor,
    is_constant,
    is_optional_input,
    name_of,
    producer,
    remove_unused,
)
from quantcli.graph.operators import CONTRIB, Trait, has, op_name
from quantcli.graph.prepare.opset import opset_of
from quantcli.graph.prepare.shapes import infer_shapes
from quantcli.graph.storage import converted

_HALF, _FLOAT = ir.TensorType(ir.DataType.FLOAT16), ir.TensorType(ir.DataType.FLOAT)
_BLOCK_PRODUCT = f"{CONTRIB}.MatMulNBits"
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "value"}


def compute_in_half(
    editor: Editor, ranges: Mapping[str, TensorStatistics], half_kernels: bool
) -> None:
    """Without `half_kernels`, the runtime's integer kernels must keep float32 around them."""
    model = editor.model
    for node in model.graph.all_nodes():
        if op_name(node) in (_BLOCK_PRODUCT, f"{CONTRIB}.MatMulIntegerToFloat"):
            node.outputs[0].type = _FLOAT  # ONNX cannot infer it
    infer_shapes(model)
    places = {node: _half_inputs(node, opset_of(model)) for node in model.graph.all_nodes()}
    kept = needing_float32(model, ranges, half_kernels, {n for n in places if not places[n]})
    floats = {v for node in places for v in (*node.inputs, *node.outputs) if v and v.type == _FLOAT}
    casts = _Casts(editor)
    for node, indices in places.items():
        for index, value in enumerate(node.inputs):
            if value is not None and value in floats and not has(node, Trait.READS_SHAPE):
                wanted = _HALF if index in indices and node not in kept else _FLOAT
                node.replace_input_with(index, casts.of(value, wanted, node))
        for value in _half_outputs(node, opset_of(model)) if node not in kept else ():
            if value.is_graph_output():
                cast = editor.make("Cast", [value], name_of(value), to=_FLOAT.dtype)
                floats.add(editor.follow(value, [cast], "fp16"))
            value.type = _HALF
    remove_unused(model)


class _Casts:
    """Each tensor in the other type, made once for each graph that reads it."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._made: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def of(self, value: ir.Value, wanted: ir.TensorType, reader: ir.Node) -> ir.Value:
        if value.type == wanted:
            return value
        fixed = is_constant(value) and not is_optional_input(value)
        key = value, value.graph if fixed else reader.graph
        if key not in self._made:
            self._made[key] = self._constant(value) if fixed else self._cast(value, wanted, reader)
        return self._made[key]

    def _constant(self, value: ir.Value) -> ir.Value:
        assert value.const_value is not None and isinstance(value.graph, ir.Graph)
        content = converted(value.const_value, _HALF.dtype)
        if any(has(node, Trait.QDQ) and index == 1 for node, index in value.uses()):
            # A dead channel's scale may be tiny, and must stay above zero.
            content = ir.Tensor(np.asarray(np.maximum(content.numpy(), np.float16(2**-24))))
        return self._editor.constant(f"{name_of(value)}_fp16", content, value.graph)

    def _cast(self, value: ir.Value, wanted: ir.TensorType, reader: ir.Node) -> ir.Value:
        widening = producer(value, "Cast") if wanted == _HALF else None
        source = (widening.inputs[0] if widening else None) or value
        if source.type != wanted:
            name = f"{name_of(value)}_{'fp16' if wanted == _HALF else 'fp32'}"
            source = self._editor.before(reader, "Cast", [source], name, to=wanted.dtype)
            source.type = wanted
        return source


def _half_inputs(node: ir.Node, opset: int) -> set[int]:
    """The float32 inputs that may be float16. None if the node cannot be converted."""
    floats = {i for i, value in enumerate(node.inputs) if value and value.type == _FLOAT}
    typed = (
        isinstance(v.type, ir.TensorType) for v in (*node.inputs, *node.outputs) if v and v.name
    )
    if not all(typed) or has(node, Trait.CONTROL_FLOW | Trait.READS_SHAPE | Trait.RANDOM):
        return set()
    if op_name(node) == _BLOCK_PRODUCT:
        return floats
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return set()
    schema = onnx.defs.get_schema(node.op_type, opset)
    return {index for index in floats if _may_be_half(schema.inputs, index)}


def _half_outputs(node: ir.Node, opset: int) -> list[ir.Value]:
    """Those that follow its inputs' type."""
    if op_name(node) == _BLOCK_PRODUCT:
        return list(node.outputs)
    if _TYPE_ATTRIBUTES & node.attributes.keys():
        return []
    formal = onnx.defs.get_schema(node.op_type, opset).outputs
    return [v for i, v in enumerate(node.outputs) if v.type == _FLOAT and _may_be_half(formal, i)]


def _may_be_half(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> bool:
    return "tensor(float16)" in parameters[min(index, len(parameters) - 1)].types
