"""Each tensor's element type, also behind operators that ONNX's own inference does not know."""

import onnx
import onnx_ir as ir

from quantcli.graph.edit import all_values


def element_types(model: ir.Model) -> dict[ir.Value, ir.DataType]:
    """The types that the graph notes, and those that follow from them."""
    opset = model.opset_imports.get("", 0)
    types = {
        value: value.type.dtype
        for value in all_values(model)
        if isinstance(value.type, ir.TensorType)
    }
    for node in model.graph.all_nodes():
        for index, value in enumerate(node.outputs):
            if value.type is None and (found := _output_type(node, index, types, opset)):
                types[value] = found
    return types


def _output_type(
    node: ir.Node, index: int, types: dict[ir.Value, ir.DataType], opset: int
) -> ir.DataType | None:
    given = {i: types[value] for i, value in enumerate(node.inputs) if value in types}
    if node.op_type == "Cast":
        return ir.DataType(node.attributes.get_int("to", 0))
    if node.op_type == "DequantizeLinear":
        return given.get(1)
    if node.op_type == "ConstantOfShape":
        filler = node.attributes.get_tensor("value")
        return ir.DataType.FLOAT if filler is None else filler.dtype
    if node.domain or not onnx.defs.has(node.op_type, opset):
        # The runtime's own operators give what their first float input is.
        return next((dtype for dtype in given.values() if dtype.is_floating_point()), None)
    schema = onnx.defs.get_schema(node.op_type, opset)
    parameter = schema.outputs[min(index, len(schema.outputs) - 1)]
    if set(parameter.types) == {"tensor(float)"}:
        return ir.DataType.FLOAT
    for place, dtype in given.items():
        if schema.inputs[min(place, len(schema.inputs) - 1)].type_str == parameter.type_str:
            return dtype
    return None
