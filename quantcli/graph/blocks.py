"""Cut a model into blocks: segments that each hold a bounded share of its float weights."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, LiftConstantsToInitializersPass

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.segments import Segment, split
from quantcli.graph.storage import FileTensor, matrix_slice

BLOCK_BYTES = 1 << 27


def split_into_blocks(model: ir.Model) -> list[Segment]:
    """A block passes BLOCK_BYTES only where a cut would part layers that belong together."""
    model = model.clone()
    model.graph.sort()
    InlinePass()(model)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    editor = Editor(model)
    slices: set[ir.Node] = set()
    for layer in find_layers(model):
        if layer.node.graph is model.graph:
            read = layer.node.inputs[layer.slot]
            slices.update(_loosen(editor, layer))
            _remove_if_unread(read)
    return split(model, _loads(model, slices), BLOCK_BYTES)


def _loads(model: ir.Model, slices: set[ir.Node]) -> list[float]:
    """The bytes of weights that go with each node. A cut falls only before a node that has some.

    What crosses a cut is kept for every batch, so it should be narrow. A layer that narrows its
    input, or shares it with an earlier layer, therefore stays with the layers before it.
    """
    loads = [0.0] * len(model.graph)
    leader = 0
    read: set[ir.Value | None] = set()
    for index, node in enumerate(model.graph):
        for layer in layers_of(node):
            narrows = layer.kind != "table" and layer.input_channels > layer.outputs
            if node in slices or not (narrows or layer.input in read):
                leader = index
            if layer.input is not None:
                read.add(layer.input)
            loads[leader] += layer.tensor.nbytes
        if node in slices and not loads[index]:
            leader = index
            loads[index] = BLOCK_BYTES
    return loads


def _loosen(editor: Editor, layer: Layer) -> list[ir.Node]:
    """Let cuts fall around a layer, and inside a huge one. Returns the nodes of its slices."""
    tensor = layer.tensor
    if isinstance(tensor, FileTensor) and len(layer.shape) == 2:
        is_product = layer.node.op_type == "MatMul" and layer.slot == 1
        if is_product and tensor.nbytes > 2 * BLOCK_BYTES:
            return _slice_product(editor, layer, tensor)
        if layer.node.op_type == "Gather" and layer.transposed:
            return _slice_lookup(editor, layer, tensor)
    if layer.transposed:  # a Transpose far ahead of its layer would forbid every cut between them
        layer.node.replace_input_with(layer.slot, editor.transposed(layer.node, layer.weight))
    return []


def _slices(editor: Editor, layer: Layer, matrix: FileTensor, axis: int) -> list[ir.Value]:
    length = layer.shape[axis]
    step = max(1, BLOCK_BYTES * length // matrix.nbytes)
    return [
        editor.constant(f"{name_of(layer.weight)}_slice", matrix_slice(matrix, axis, start, step))
        for start in range(0, length, step)
    ]


def _slice_product(editor: Editor, layer: Layer, matrix: FileTensor) -> list[ir.Node]:
    """An output head, as a product for each run of its vocabulary."""
    node = layer.node
    step = editor.steps(node, f"{name_of(node.outputs[0])}_slice")
    products = []
    for weight in _slices(editor, layer, matrix, layer.axis):
        read = editor.transposed(node, weight) if layer.transposed else weight
        products.append(step("MatMul", node.inputs[0], read))
    editor.replace(node.outputs[0], step("Concat", *products, axis=-1))
    _remove_if_unread(node.outputs[0])
    return _makers(products)


def _slice_lookup(editor: Editor, layer: Layer, matrix: FileTensor) -> list[ir.Node]:
    """A table that is a head's weight transposed, as lookups of columns in runs of its rows."""
    node = layer.node
    ids = node.inputs[1]
    step = editor.steps(node, f"{name_of(node.outputs[0])}_slice")
    flat_ids = step("Reshape", ids, np.array([-1]))
    columns = [step("Gather", rows, flat_ids, axis=1) for rows in _slices(editor, layer, matrix, 0)]
    entries = step("Transpose", step("Concat", *columns, axis=0), perm=[1, 0])
    shape = step("Concat", step("Shape", ids), np.array([layer.fan_in]), axis=0)
    editor.replace(node.outputs[0], step("Reshape", entries, shape))
    _remove_if_unread(node.outputs[0])
    return _makers(columns)


def _remove_if_unread(value: ir.Value | None) -> None:
    """Only what a rewrite has replaced goes: a caller may yet expose any other tensor."""
    if value is not None and not value.uses() and not value.is_graph_output():
        node = value.producer()
        if node is not None and node.graph is not None:
            node.graph.remove(node, safe=True)


def _makers(values: list[ir.Value]) -> list[ir.Node]:
    return [node for value in values if (node := value.producer()) is not None]
