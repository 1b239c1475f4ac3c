"""Compute chains of constants once, so that computed weights become weights."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, inherit, is_constant, name_of, remove_unused
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.segments import extract
from quantcli.graph.storage import LARGE_BYTES

# Runs a model that has no inputs, and gives its outputs by name.
Evaluate: TypeAlias = Callable[[ir.Model], Mapping[str, object]]

# A QDQ node belongs to a tensor that someone has already quantized.
_NEVER = Trait.RANDOM | Trait.CONTROL_FLOW | Trait.QDQ
_MAX_GROWN_SIZE = 1024


def fold_constants(model: ir.Model, evaluate: Evaluate) -> None:
    foldable: dict[ir.Node, None] = {}
    for node in model.graph.all_nodes():
        known = (v is None or is_constant(v) or v.producer() in foldable for v in node.inputs)
        if node.inputs and all(known) and _may_fold(node):
            foldable[node] = None
    results = [
        value
        for node in foldable
        for value in node.outputs
        if any(reader not in foldable for reader in value.consumers())
    ]
    chains = {value: _chain(value) for value in results}
    heavy = [value for value, chain in chains.items() if _reads_weights(chain)]
    light = [value for value, chain in chains.items() if not _reads_weights(chain)]
    editor, order = Editor(model), {node: index for index, node in enumerate(foldable)}
    folded = {}
    # Weights go one at a time, so that they are never all in memory.
    for group in filter(None, (light, *([value] for value in heavy))):
        nodes = sorted({node for value in group for node in chains[value]}, key=order.__getitem__)
        arrays = evaluate(extract(model, nodes, group))
        for value in group:
            array = arrays[name_of(value)]
            if isinstance(array, np.ndarray) and array.dtype != object:
                folded[value] = editor.constant("folded", array)
                inherit(
                    folded[value], *(v for n in chains[value] for v in n.inputs if is_constant(v))
                )
    for value, result in folded.items():
        value.type, value.shape = result.type, result.shape
        editor.replace(value, result)
    remove_unused(model)


def _may_fold(node: ir.Node) -> bool:
    if node.domain or has(node, _NEVER) or any(v.is_graph_output() for v in node.outputs):
        return False
    if any(v.dtype == ir.DataType.BFLOAT16 for v in node.outputs):
        return False
    shape, source = node.outputs[0].shape, node.inputs[0]
    if has(node, Trait.GROWS):
        return (
            shape is not None and shape.is_static() and math.prod(shape.numpy()) <= _MAX_GROWN_SIZE
        )
    if node.op_type == "Transpose" and source is not None and source.const_value is not None:
        # Layers look through this one, and a tied weight stays one tensor.
        return len(source.const_value.shape) != 2 or not all(
            operator_of(reader).layer == "linear" for reader in node.outputs[0].consumers()
        )
    return True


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
