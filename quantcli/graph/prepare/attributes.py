"""Refuse attributes that no runtime would take, before a pass trips over them."""

import onnx
import onnx_ir as ir

from quantcli.graph.prepare.opset import opset_of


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
    groups, weight = conv.attributes.get_int("group", 1), conv.inputs[1:2]
    tensor = weight[0].const_value if weight and weight[0] else None
    return groups > 0 and not (
        tensor is not None and tensor.shape and tensor.shape.numpy()[0] % groups
    )
