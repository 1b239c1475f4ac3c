"""Turn a plan into a model. Only this package writes quantization nodes."""

from collections.abc import Iterable

import onnx_ir as ir

from quantcli.emission.activations import wire
from quantcli.emission.finish import finish
from quantcli.emission.fused_bias import fuse_biases
from quantcli.emission.layers import LayerWriter
from quantcli.graph.edit import Editor
from quantcli.graph.layers import Layer, find_layers
from quantcli.planning.plan import Plan
from quantcli.planning.target import Target
from quantcli.rounding.rounder import Rounder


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
    finish(editor, plan, copies.values(), target)
    return model
