"""A Mul or Add by one number, done by the quantization of the kernel before it.

    Q(c x; s, z) = Q(x; s / c, z)        Q(x + b; s, z) = Q(x; s, z + b / s)

That saves a pass and a rounding. The second holds where b is a whole number of steps.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, aliases, producer, scalar, sole_reader
from quantcli.graph.operators import operator_of

_OFF_GRID = 1e-3  # of a step


def fold_scalar(editor: Editor, node: ir.Node, absorbed: Collection[str]) -> None:
    """`absorbed` names the clamps that ranges enforce, so that those ranges must stay."""
    rounding = sole_reader(node.outputs[0])
    operands = [(v, _number(v)) for v in node.inputs]
    number = next((number for _, number in operands if number is not None), None)
    source = next((unrounded(v, absorbed) for v, number in operands if number is None), None)
    if rounding is None or number is None or source is None:
        return
    scale, zero = (scalar(value) or 0 for value in rounding.inputs[1:])
    if node.op_type == "Mul":
        scale = scale / number if number > 0 else 0
    else:
        zero += number / scale
    if scale > 0 and 0 <= round(zero) <= 255 and abs(zero - round(zero)) < _OFF_GRID:
        rounding.replace_input_with(0, source)
        editor.set_input(rounding, 1, np.array(scale, np.float32), "folded")
        editor.set_input(rounding, 2, np.array(round(zero), np.uint8), "folded")
        _remove_chain(node, source)


def _number(value: ir.Value | None) -> float | None:
    """The number that a DQ makes of a constant, unless its rank could add axes to a result."""
    reader = producer(value, "DequantizeLinear")
    if reader is None or not (stored := reader.inputs[0]) or (integer := scalar(stored)) is None:
        return None
    scale, zero = (scalar(part) or 0 for part in reader.inputs[1:])
    return (integer - zero) * scale if len(stored.shape or ()) <= 1 else None


def unrounded(value: ir.Value | None, absorbed: Collection[str]) -> ir.Value | None:
    """The result of the kernel whose QDQ pair makes `value`, for one reader alone."""
    back = producer(value, "DequantizeLinear")
    there = producer(back.inputs[0], "QuantizeLinear") if back else None
    result = there.inputs[0] if there else None
    kernel = result.producer() if result else None
    if not (value and result and kernel and sole_reader(value) and sole_reader(result)):
        return None
    has_own_scale = operator_of(kernel).integer == "computes" or kernel.op_type == "Conv"
    return result if has_own_scale and aliases(kernel).isdisjoint(absorbed) else None


def _remove_chain(node: ir.Node, source: ir.Value) -> None:
    """So that `source` has one reader again, and the next scalar can be folded."""
    graph = node.graph
    pending = [node]
    assert graph is not None
    for unused in pending:  # grows as it goes
        makers = [maker for maker in unused.predecessors() if maker is not source.producer()]
        graph.remove(unused, safe=True)
        pending += [maker for maker in makers if not maker.outputs[0].uses()]
