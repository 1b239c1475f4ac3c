"""Compute chains of constants once, so that computed weights become weights."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from quantcli.graph.blocks import BLOCK_BYTES
from quantcli.graph.edit import (
    Editor,
    inherit,
    is_constant,
    is_optional_input,
    name_of,
    remove_unused,
)
from quantcli.graph.layers import layers_of
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.prepare.shapes import infer_shapes
from quantcli.graph.segments import extract
from quantcli.graph.storage import LARGE_BYTES

# Runs a model that has no inputs, and gives its outputs by name.
Evaluate: TypeAlias = Callable[[ir.Model], Mapping[str, object]]

# A QDQ node belongs to a tensor that someone has already quantized.
_NEVER = Trait.RANDOM | Trait.CONTROL_FLOW | Trait.QDQ
_SMALL = 1024  # values; a result of this size is folded, however little it replaces


def fold_constants(model: ir.Model, evaluate: Evaluate) -> None:
    """A result that outweighs its sources, as a position bias does, is left as a chain."""
    too_large: set[ir.Value] = set()
    # The size of an Expand is known only once the chain that gives its shape has been folded.
    while _fold_known_sizes(model, evaluate, too_large) and any(
        map(_waits, model.graph.all_nodes())
    ):
        infer_shapes(model)


def _fold_known_sizes(model: ir.Model, evaluate: Evaluate, too_large: set[ir.Value]) -> bool:
    """Whether anything was folded."""
    room = _room(v for graph in model.graphs() for v in graph.initializers.values())
    foldable: dict[ir.Node, None] = {}
    for node in model.graph.all_nodes():
        known = (_is_fixed(v) or v.producer() in foldable for v in node.inputs if v is not None)
        if node.inputs and all(known) and _may_fold(node, room):
            foldable[node] = None
    results = [
        value
        for node in foldable
        for value in node.outputs
        if value not in too_large and any(reader not in foldable for reader in value.consumers())
    ]
    chains = {value: _chain(value) for value in results}
    heavy = [value for value, chain in chains.items() if _reads_weights(chain)]
    light = [value for value, chain in chains.items() if not _reads_weights(chain)]
    editor = Editor(model)
    order = {node: index for index, node in enumerate(foldable)}
    folded = {}
    # Weights go one at a time, so that they are never all in memory.
    for group in filter(None, (light, *([value] for value in heavy))):
        nodes = sorted({node for value in group for node in chains[value]}, key=order.__getitem__)
        arrays = evaluate(extract(model, nodes, group))
        for value in group:
            array = arrays[name_of(value)]
            sources = {v for node in chains[value] for v in node.inputs if v and is_constant(v)}
            if not isinstance(array, np.ndarray) or array.dtype == object:
                continue
            if array.size > _room(sources):
                too_large.add(value)
                continue
            folded[value] = editor.constant("folded", array)
            inherit(folded[value], *sources)
    for value, result in folded.items():
        value.type = result.type
        value.shape = result.shape
        editor.replace(value, result)
    remove_unused(model)
    return bool(folded)


def _room(constants: Iterable[ir.Value]) -> int:
    """How many values may take their place. Twice theirs, which leaves room for padding."""
    tensors = (value.const_value for value in constants)
    return max(_SMALL, 2 * sum(tensor.size for tensor in tensors if tensor is not None))


def _is_fixed(value: ir.Value | None) -> bool:
    return is_constant(value) and not is_optional_input(value)


def _size(node: ir.Node) -> int | None:
    shape = node.outputs[0].shape
    return math.prod(shape.numpy()) if shape is not None and shape.is_static() else None


def _waits(node: ir.Node) -> bool:
    return has(node, Trait.GROWS) and _size(node) is None and all(map(_is_fixed, node.inputs))


def _may_fold(node: ir.Node, room: int) -> bool:
    standard = not node.domain and onnx.defs.has(node.op_type)
    if not standard or has(node, _NEVER) or any(v.is_graph_output() for v in node.outputs):
        return False
    if any(v.dtype == ir.DataType.BFLOAT16 for v in node.outputs):
        return False
    size = _size(node)
    source = node.inputs[0]
    if has(node, Trait.GROWS) if size is None else size > room:
        return False
    if node.op_type == "Transpose" and source is not None and source.const_value is not None:
        # Layers look through this one, and a tied weight stays one tensor.
        return len(source.const_value.shape) != 2 or not all(
            _looks_through(reader, source.const_value) for reader in node.outputs[0].consumers()
        )
    return True


def _looks_through(reader: ir.Node, matrix: ir.TensorProtocol) -> bool:
    """Whether the reader of a transposed matrix is a linear layer, or a table too large to copy."""
    is_table = any(layer.kind == "table" for layer in layers_of(reader))
    return operator_of(reader).layer == "linear" or (is_table and matrix.nbytes > BLOCK_BYTES)


def _chain(value: ir.Value) -> set[ir.Node]:
    nodes: set[ir.Node] = set()
    pending = [value.producer()]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending.extend(node.predecessors())
    return nodes


def _reads_weights(chain: set[ir.Node]) -> bool:
    tensors = (value.const_value for node in chain for value in node.inputs if value is not None)
    return any(tensor is not None and tensor.nbytes >= LARGE_BYTES for tensor in tensors)
