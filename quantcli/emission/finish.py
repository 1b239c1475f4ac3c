"""The last touches: barriers, float16 storage, standard operators, and no leftovers."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from quantcli.config import Precision
from quantcli.emission.barriers import avoid_wrong_kernels, keep_in_float, keep_on_integers
from quantcli.emission.halves import HalfWriter
from quantcli.graph.edit import Editor, name_of, producer, remove_unused
from quantcli.graph.layers import Layer
from quantcli.graph.operators import CONTRIB, op_name
from quantcli.graph.prepare.shapes import forget_shapes
from quantcli.planning.plan import FLOAT_WEIGHTS, Plan
from quantcli.planning.target import Target


def finish(editor: Editor, plan: Plan, layers: Iterable[Layer], target: Target) -> None:
    model = editor.model
    for layer in layers:
        if layer.kind != "table" and layer.node.graph is not None:
            choice = plan.layers.get(layer.key)
            _protect(editor, layer, choice.precision if choice else "float32", target)
    if target.ort_cpu:
        avoid_wrong_kernels(editor)
    remove_unused(model)
    HalfWriter(editor).restore_sources()
    for node in list(model.graph.all_nodes()):
        if op_name(node) == f"{CONTRIB}.Gelu" and not _keeps_gelu(node, target):
            _spell_out_gelu(editor, node)
    remove_unused(model)
    forget_shapes(model)
    if all(node.domain != CONTRIB for node in model.graph.all_nodes()):
        model.opset_imports.pop(CONTRIB, None)


def _protect(editor: Editor, layer: Layer, precision: Precision, target: Target) -> None:
    if precision in FLOAT_WEIGHTS or (target.ort_cpu and precision != "int8"):
        keep_in_float(editor, layer.node)
    elif target.ort_cpu and layer.kind == "linear":
        keep_on_integers(editor, layer.node)


def _keeps_gelu(node: ir.Node, target: Target) -> bool:
    """ONNX Runtime gives each reader of a DQ its own copy, and then no longer sees a GELU."""
    behind_dq = producer(node.inputs[0], "DequantizeLinear") is not None
    return target.every_operator or (target.ort_cpu and behind_dq)


def _spell_out_gelu(editor: Editor, node: ir.Node) -> None:
    """In standard operators, which every runtime has and fuses again."""
    x, name = node.inputs[0], name_of(node.outputs[0])
    root_two, one, half = (
        editor.constant(f"{name}_term", np.float32(n)) for n in (math.sqrt(2), 1, 0.5)
    )
    erf = editor.before(node, "Erf", [editor.before(node, "Div", [x, root_two], name)], name)
    doubled = editor.before(node, "Mul", [x, editor.before(node, "Add", [erf, one], name)], name)
    editor.replace(node.outputs[0], editor.before(node, "Mul", [doubled, half], name))
