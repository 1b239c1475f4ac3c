"""Attention's keys, transposed by the product that reads them.

Splitting heads moves whole rows, which is fast. Swapping the last two axes in the same Transpose
moves single values, and takes twice as long.
"""

import onnx_ir as ir

from quantcli.emission.products import replace_node
from quantcli.graph.edit import Editor, name_of, producer, scalar, sole_reader
from quantcli.graph.operators import CONTRIB

_KEYS = (0, 2, 3, 1)
_HEADS_FIRST = (0, 2, 1, 3)


def transpose_keys_in_product(editor: Editor, product: ir.Node) -> None:
    path = [product.inputs[1]]
    if (scaling := producer(path[0], "Mul")) and _is_one_number(scaling.inputs[1]):
        path.append(scaling.inputs[0])
    transpose = producer(path[-1], "Transpose")
    keys = [v for v in path if v and sole_reader(v)]
    if (
        transpose is None
        or keys != path
        or tuple(transpose.attributes.get_ints("perm", ())) != _KEYS
    ):
        return
    if keys[-1].dtype != ir.DataType.FLOAT or producer(transpose.inputs[0], "DequantizeLinear"):
        return
    transpose.attributes.add(ir.AttrInt64s("perm", _HEADS_FIRST))
    for value in keys:
        value.name = editor.unique(f"{name_of(value)}_by_token")
        value.shape = None
    name = name_of(product.outputs[0])
    replace_node(
        editor, product, [editor.make(f"{CONTRIB}.FusedMatMul", product.inputs, name, transB=1)]
    )


def _is_one_number(value: ir.Value | None) -> bool:
    """An exporter may compute attention's scale from the size of a head."""
    sizes = value.shape if value is not None else None
    return scalar(value) is not None or (sizes is not None and all(size == 1 for size in sizes))
