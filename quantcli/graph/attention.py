"""What a fused attention node says about the graph's inputs that it reads."""

from typing import Literal

import onnx_ir as ir

from quantcli.graph.operators import op_name

_GROUPED = "com.microsoft.GroupQueryAttention"
_QUERY = 0
_VALUE = 2
_PAST_KEY = 3
_PAST_VALUE = 4
_LAST_POSITION = 5
_TOTAL_LENGTH = 6
LENGTH_AXIS = 2  # of a cache: [batch, heads, length, head size]
_HEAD_AXIS = 3
_MOST_STEPS = 32  # from attention back to its projection

Length = Literal["last_position", "total_length"]


def cache_sizes(cache: ir.Value) -> dict[int, int]:
    """The sizes that attention demands of a cache, by axis. An exporter may leave them free."""
    node = _reader(cache, _PAST_KEY) or _reader(cache, _PAST_VALUE)
    if node is None:
        return {}
    sizes = {}
    if head_size := _head_size(node):
        sizes[_HEAD_AXIS] = head_size
    if is_sliding_window(cache):
        sizes[LENGTH_AXIS] = node.attributes.get_int("local_window_size", 0)
    return sizes


def is_sliding_window(cache: ir.Value) -> bool:
    """Whether it holds only the latest tokens, and so never gets full."""
    node = _reader(cache, _PAST_KEY) or _reader(cache, _PAST_VALUE)
    return node is not None and bool(node.attributes.get_int("sliding_window_cache", 0))


def length_held_by(value: ir.Value) -> Length | None:
    """A decoder with no mask is told in two inputs how much of its cache is in use."""
    if _reader(value, _LAST_POSITION):
        return "last_position"
    if _reader(value, _TOTAL_LENGTH):
        return "total_length"
    return None


def is_cached_attention(node: ir.Node | None) -> bool:
    """Whether its values are kept for later steps."""
    return node is not None and op_name(node) == _GROUPED


def _reader(value: ir.Value, slot: int) -> ir.Node | None:
    for node, index in value.uses():
        if op_name(node) == _GROUPED and index == slot:
            return node
        if node.op_type in ("Cast", "Identity") and (reader := _reader(node.outputs[0], slot)):
            return reader
    return None


def _head_size(node: ir.Node) -> int | None:
    value_heads = node.attributes.get_int("kv_num_heads", 1)
    if node.inputs[_VALUE] is not None:
        width = _width(node.inputs[_VALUE])
        heads = value_heads
    else:  # queries, keys and values lie side by side in one input
        width = _width(node.inputs[_QUERY])
        heads = node.attributes.get_int("num_heads", 1) + 2 * value_heads
    return width // heads if width and heads > 0 else None


def _width(value: ir.Value | None) -> int | None:
    """The size of a tensor's last axis, from the node that decides it if no shape is noted."""
    for _ in range(_MOST_STEPS):
        if value is None:
            return None
        if value.shape and isinstance(last := value.shape[-1], int):
            return last
        node = value.producer()
        if node is None or not node.inputs:
            return None
        if node.op_type == "MatMulNBits":
            return node.attributes.get_int("N")
        if node.op_type in ("Reshape", "Split"):
            return _stated_width(node, value)
        if node.op_type in ("Concat", "Gemm", "Slice", "Transpose"):
            return None
        value = node.inputs[1] if node.op_type.startswith("MatMul") else node.inputs[0]
    return None


def _stated_width(node: ir.Node, result: ir.Value) -> int | None:
    sizes = node.inputs[1] if len(node.inputs) > 1 else None
    tensor = ir.convenience.get_const_tensor(sizes) if sizes is not None else None
    if tensor is None or not tensor.size:
        return None
    stated = tensor.numpy()
    place = node.outputs.index(result) if node.op_type == "Split" else -1
    return int(stated[place]) if stated[place] > 0 else None
