"""Compute in float16 whatever safely can. Every graph's inputs and outputs keep their types."""

from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.emission.float16.casts import Casts
from quantcli.emission.float16.safety import needing_float32
from quantcli.graph.edit import Editor, name_of, remove_unused
from quantcli.graph.operators import CONTRIB, Trait, has, op_name
from quantcli.graph.prepare.opset import opset_of
from quantcli.graph.prepare.shapes import infer_shapes

_HALF = ir.TensorType(ir.DataType.FLOAT16)
_FLOAT = ir.TensorType(ir.DataType.FLOAT)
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
    casts = Casts(editor)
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
