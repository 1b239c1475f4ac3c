"""Run 16-bit floats on the CPU, whose kernels compute in float32."""

import onnx_ir as ir

from quantcli.graph.edit import Editor, all_values, name_of
from quantcli.graph.prepare.half import retype_as_float32, widen_half
from quantcli.graph.prepare.shapes import forget_shapes, infer_shapes

_HALF = ir.DataType.FLOAT16
_FLOAT = ir.DataType.FLOAT


def has_bfloat16(model: ir.Model) -> bool:
    return any(value.dtype == ir.DataType.BFLOAT16 for value in all_values(model))


def without_bfloat16(model: ir.Model) -> ir.Model:
    """A float32 copy, if it has that type: the CPU lacks its kernels, and NumPy its arrays."""
    if not has_bfloat16(model):
        return model
    model = model.clone()
    retype_as_float32(model, [ir.DataType.BFLOAT16])
    return model


def with_half_rounding(model: ir.Model) -> ir.Model:
    """A float32 copy that rounds each tensor which was float16. A GPU's fusions round fewer."""
    model = model.clone()
    infer_shapes(model)
    halves = [
        value
        for node in model.graph.all_nodes()
        for value in node.outputs
        if value.type == ir.TensorType(_HALF) and value.name
    ]
    if widen_half(model):
        editor = Editor(model)
        for value in halves:
            narrow = editor.make("Cast", [value], f"{name_of(value)}_half", to=_HALF)
            wide = editor.make("Cast", narrow.outputs, f"{name_of(value)}_rounded", to=_FLOAT)
            editor.follow(value, [narrow, wide], "exact")
    forget_shapes(model)
    return model
