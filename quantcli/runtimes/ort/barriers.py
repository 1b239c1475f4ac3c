"""Keep ONNX Runtime's own rewrites from undoing or overdoing the plan.

A barrier is a Sum of one tensor: a copy that no fusion looks through.
"""

from collections.abc import Iterable

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, other_input, producer, scalar, sole_reader
from quantcli.graph.flow import clamp_bounds, is_wrong_on_integers
from quantcli.graph.layers import Layer
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.prepare.resize import has_axes
from quantcli.numerics.formats import INT8, Format

_ROUNDING = 1e-3  # of a step


def keep_in_float(editor: Editor, node: ir.Node, copy: str = "Sum") -> None:
    """The runtime puts a node that reads from a DQ on integers, and rounds its weights coarsely."""
    source = node.inputs[0]
    maker = source.producer() if source is not None else None
    while maker is not None and _is_seen_through(maker) and maker.inputs[0]:
        maker = maker.inputs[0].producer()
    if source is not None and maker is not None and maker.op_type == "DequantizeLinear":
        operands = [source] if copy == "Sum" else [source, source]
        barrier = editor.before(node, copy, operands, f"{name_of(source)}_barrier")
        node.replace_input_with(0, barrier)


def _is_seen_through(node: ir.Node) -> bool:
    """The runtime moves a DQ past the first kind, and fuses a Pad into a convolution."""
    return operator_of(node).integer == "moves" or node.op_type == "Pad"


def protect_floats(
    editor: Editor, layers: Iterable[tuple[Layer, Format]], copy: str = "Sum"
) -> None:
    """For other targets, whose models ONNX Runtime may run too: only what was left in float."""
    for layer, format in layers:
        if format.is_float:
            keep_in_float(editor, layer.node, copy)
    keep_layout_of_resizes(editor)


def protect_plan(editor: Editor, layers: Iterable[tuple[Layer, Format]]) -> None:
    for layer, format in layers:
        if not format.static:
            keep_in_float(editor, layer.node)
        elif layer.kind == "linear":
            keep_on_integers(editor, layer.node)
    for node in list(editor.model.graph.all_nodes()):
        if is_wrong_on_integers(node):
            keep_in_float(editor, node)
        elif _is_float_pool_before_q(node):
            _part_from_readers(editor, node.outputs[0])
    keep_layout_of_resizes(editor)


def _is_float_pool_before_q(node: ir.Node) -> bool:
    """The runtime would move the Q ahead of it, and pool integers slowly, with channels first."""
    reader = sole_reader(node.outputs[0]) if node.op_type == "MaxPool" else None
    before_q = reader is not None and reader.op_type == "QuantizeLinear"
    return before_q and producer(node.inputs[0], "DequantizeLinear") is None


def keep_layout_of_resizes(editor: Editor) -> None:
    """The runtime moves a Transpose through a Resize, and leaves its `axes` as they were.

    It moves none through a Flatten.
    """
    for node in list(filter(has_axes, editor.model.graph.all_nodes())):
        name = f"{name_of(node.outputs[0])}_barrier"
        flat = editor.before(node, "Flatten", [node.inputs[0]], name)
        shape = editor.before(node, "Shape", [node.inputs[0]], name)
        copy = editor.before(node, "Sum", [flat], name)
        node.replace_input_with(0, editor.before(node, "Reshape", [copy, shape], name))


def keep_on_integers(editor: Editor, product: ir.Node) -> None:
    """Part a quantized MatMul or Gemm from readers that would take it onto a float kernel."""
    result = product.outputs[0]
    is_gemm = product.op_type == "Gemm"
    add = sole_reader(result)
    if not is_gemm and add and add.op_type == "Add" and may_become_gemm(editor.model, product):
        if not _is_integer_bias(other_input(add, result)):
            _part_from_readers(editor, result)
            return
        result = add.outputs[0]
        is_gemm = True
    reader = sole_reader(result)
    if (is_gemm and reader and has(reader, Trait.JOINS_GEMM)) or _has_no_kernel(result):
        _part_from_readers(editor, result)


def may_become_gemm(model: ir.Model, product: ir.Node) -> bool:
    """The runtime makes a Gemm of MatMul and Add where the shape is 2-D or static."""
    shape = product.outputs[0].shape
    inputs_are_static = all(value.shape and value.shape.is_static() for value in model.graph.inputs)
    return shape is None or len(shape) <= 2 or shape.is_static() or inputs_are_static


def _is_integer_bias(value: ir.Value | None) -> bool:
    node = producer(value, "DequantizeLinear")
    return bool(node and node.inputs[0] and node.inputs[0].dtype == ir.DataType.INT32)


def _has_no_kernel(result: ir.Value) -> bool:
    """A kernel writes floats or integers, never both, and takes no clamp that a Q leaves."""
    is_output = result.is_graph_output()
    readers = result.consumers()
    while len(readers) == 1 and readers[0].op_type == "Transpose":  # the runtime moves these away
        result = readers[0].outputs[0]
        is_output = is_output or result.is_graph_output()
        readers = result.consumers()
    if len(readers) == 1 and operator_of(readers[0]).integer == "clamps":
        return is_output or not _is_dropped(readers[0])
    return (is_output or len(readers) > 1) and _reaches_a_q(result)


def _reaches_a_q(value: ir.Value) -> bool:
    """Directly, or through nodes that the runtime may drop or move a Q back across."""
    readers = list(value.consumers())
    for reader in readers:  # grows as it goes
        if operator_of(reader).integer in ("moves", "clamps") or has(reader, Trait.MAY_VANISH):
            readers += [use.node for use in reader.outputs[0].uses() if use.idx == 0]
    return any(reader.op_type == "QuantizeLinear" for reader in readers)


def _is_dropped(clamp: ir.Node) -> bool:
    """The runtime drops a clamp before a Q whose range lies inside its bounds."""
    reader = sole_reader(clamp.outputs[0])
    bounds = clamp_bounds(clamp)
    if reader is None or reader.op_type != "QuantizeLinear" or bounds is None:
        return False
    step = scalar(reader.inputs[1])
    zero = scalar(reader.inputs[2])
    if step is None or zero is None:
        return False
    low, high = (bound / step + zero for bound in bounds)
    return low <= _ROUNDING and high >= INT8.input_steps - _ROUNDING


def _part_from_readers(editor: Editor, value: ir.Value) -> None:
    editor.follow(value, [editor.make("Sum", [value], f"{name_of(value)}_barrier")], "product")
