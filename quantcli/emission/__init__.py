"""Turn a plan into a model. Only this package writes quantization nodes."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounder
from quantcli.emission.activations import wire
from quantcli.emission.halves import HalfWriter
from quantcli.emission.layers import LayerWriter
from quantcli.emission.products import fuse_biases
from quantcli.emission.tuning import tune
from quantcli.graph.edit import Editor, name_of, remove_unused
from quantcli.graph.layers import Layer, find_layers
from quantcli.graph.operators import CONTRIB, op_name
from quantcli.graph.prepare.shapes import forget_shapes
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Plan
from quantcli.planning.target import Target


def emit(
    model: ir.Model, layers: Iterable[Layer], plan: Plan, rounder: Rounder, target: Target
) -> ir.Model:
    """Quantize `model` in place. It is a copy of the graph of `layers`, or of a part of it."""
    editor = Editor(model)
    copies = {layer.key: layer for layer in find_layers(model)}
    writer = LayerWriter(editor, plan, rounder, target)
    for layer in layers:
        if layer.key in plan.layers:
            writer.write(layer, copies[layer.key])
    wire(editor, plan, target)
    fuse_biases(editor, plan.fused_biases)
    if target.tunes_kernels:
        tune(editor, plan)
    _finish(editor, plan, copies.values(), target)
    return model


def _finish(editor: Editor, plan: Plan, layers: Iterable[Layer], target: Target) -> None:
    """Barriers, float16 storage, standard operators, and no leftovers."""
    model = editor.model
    formats = {key: choice.format for key, choice in plan.layers.items()}
    remaining = (x for x in layers if x.kind != "table" and x.node.graph is not None)
    target.protect(editor, ((x, formats.get(x.key, FLOAT32)) for x in remaining))
    remove_unused(model)
    HalfWriter(editor).restore_sources()
    for node in list(model.graph.all_nodes()):
        if op_name(node) == f"{CONTRIB}.Gelu" and not target.keeps_gelu(node):
            _spell_out_gelu(editor, node)
    remove_unused(model)
    forget_shapes(model)
    if all(node.domain != CONTRIB for node in model.graph.all_nodes()):
        model.opset_imports.pop(CONTRIB, None)


def _spell_out_gelu(editor: Editor, node: ir.Node) -> None:
    """In standard operators, which every runtime has and fuses again."""
    x, name = node.inputs[0], name_of(node.outputs[0])
    root_two, one, half = (
        editor.constant(f"{name}_term", np.float32(n)) for n in (math.sqrt(2), 1, 0.5)
    )
    erf = editor.before(node, "Erf", [editor.before(node, "Div", [x, root_two], name)], name)
    doubled = editor.before(node, "Mul", [x, editor.before(node, "Add", [erf, one], name)], name)
    editor.replace(node.outputs[0], editor.before(node, "Mul", [doubled, half], name))
