"""Spare channels for a depthwise convolution, up to a multiple of 16.

The runtime's kernel takes 16 channels at a time, and each one left over costs as much as eight.
Copying into a wider tensor would cost more than it saves. So the convolutions before it write the
spare channels, and those after it read them with weights of zero.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, constant, name_of, producer
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.planning.costs import LANES

_FEWEST_LEFT_OVER = 4  # fewer cost less than the spare channels would


@dataclass
class _Block:
    """Tensors that share their channels, and the convolutions whose weights count them."""

    values: dict[ir.Value, None] = field(default_factory=dict)
    writers: list[ir.Node] = field(default_factory=list)
    readers: list[ir.Node] = field(default_factory=list)


def widen_depthwise(editor: Editor, conv: ir.Node, integer_nodes: Collection[str]) -> None:
    channels = conv.attributes.get_int("group", 1)
    if channels % LANES < _FEWEST_LEFT_OVER or not _is_depthwise(conv, channels):
        return
    block = _block_around(conv, channels, integer_nodes)
    spare = -channels % LANES
    if block is None:
        return
    for node in block.readers:
        _pad(editor, node.inputs[1], 1, spare)
    for node in block.writers:
        for value in filter(None, node.inputs[1:]):
            _pad(editor, value, 0, spare)
        if node.attributes.get_int("group", 1) > 1:
            node.attributes.add(ir.AttrInt64("group", channels + spare))
    for value in block.values:
        value.name = editor.unique(f"{name_of(value)}_widened")


def _block_around(conv: ir.Node, channels: int, integer_nodes: Collection[str]) -> _Block | None:
    """None if anything else would see the spare channels."""
    block = _Block()
    pending = [conv.outputs[0]]
    while pending:
        value = pending.pop()
        if value in block.values:
            continue
        block.values[value] = None
        maker = value.producer()
        if maker is None or value.is_graph_output():
            return None
        for node in (maker, *value.consumers()):
            if not (has(node, Trait.QDQ) or name_of(node) in integer_nodes):
                return None
            if node.op_type == "Conv" and node is maker:
                block.writers.append(node)
            if node.op_type == "Conv" and node.attributes.get_int("group", 1) == 1:
                if node is not maker:
                    block.readers.append(node)
            elif _is_by_channel(node, channels):
                operands = node.inputs[: operator_of(node).data if node.op_type != "Conv" else 1]
                pending += [v for v in (*operands, *node.outputs) if v and not _is_one_number(v)]
            else:
                return None
    return block if all(_weight_shape(node)[:1] == (channels,) for node in block.writers) else None


def _is_by_channel(node: ir.Node, channels: int) -> bool:
    if node.op_type == "Conv":
        return _is_depthwise(node, channels)
    operator = operator_of(node)
    return has(node, Trait.QDQ) or (operator.keeps_channels and not operator.exact)


def _is_depthwise(conv: ir.Node, channels: int) -> bool:
    return conv.attributes.get_int("group", 1) == channels and _weight_shape(conv)[:2] == (
        channels,
        1,
    )


def _stored(value: ir.Value | None) -> Array | None:
    reader = producer(value, "DequantizeLinear")
    return constant(reader.inputs[0]) if reader else None


def _weight_shape(conv: ir.Node) -> tuple[int, ...]:
    weight = _stored(conv.inputs[1])
    return () if weight is None else weight.shape


def _is_one_number(value: ir.Value) -> bool:
    return (content := _stored(value)) is not None and content.size == 1


def _pad(editor: Editor, value: ir.Value | None, axis: int, spare: int) -> None:
    """Zeros for a weight or bias behind a DQ. New output channels repeat the last one's scale."""
    reader = producer(value, "DequantizeLinear")
    assert reader is not None
    for index, part in enumerate(map(constant, reader.inputs)):
        if part is not None and part.ndim > axis:
            widths = [(0, spare * (place == axis)) for place in range(part.ndim)]
            padded = np.pad(part, widths, "edge") if index else np.pad(part, widths)
            editor.set_input(reader, index, padded, "widened")
