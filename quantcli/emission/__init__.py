"""Turn a plan into a model. Only this package writes quantization nodes."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from quantcli.algorithms.rounder import RoundedLayer
from quantcli.calibration.statistics import TensorStatistics
from quantcli.emission.activations import wire
from quantcli.emission.float16 import compute_in_half
from quantcli.emission.gelu import approximate_gelu, spell_out_gelu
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
    model: ir.Model,
    layers: Iterable[Layer],
    plan: Plan,
    rounded: Mapping[str, RoundedLayer],
    target: Target,
    half_ranges: Mapping[str, TensorStatistics] | None = None,
) -> ir.Model:
    """Quantize `model` in place. It is a copy of the graph of `layers`, or of a part of it.

    With `half_ranges`, what is not quantized computes in float16 where those allow it.
    """
    editor = Editor(model)
    copies = {layer.key: layer for layer in find_layers(model)}
    writer = LayerWriter(editor, plan, rounded, target)
    for layer in layers:
        if layer.key in plan.layers:
            writer.write(layer, copies[layer.key])
    wire(editor, plan, target)
    fuse_biases(editor, plan.patterns.fused_biases)
    if target.tunes_kernels:
        tune(editor, plan)
    _finish(editor, plan, copies.values(), target)
    if half_ranges is not None:
        compute_in_half(editor, half_ranges, target.half_kernels)
    forget_shapes(model)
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
        if name_of(node) in plan.patterns.rough_gelus and not target.keeps_gelu(node):
            approximate_gelu(editor, node)
        elif op_name(node) == f"{CONTRIB}.Gelu" and not target.keeps_gelu(node):
            spell_out_gelu(editor, node)
    remove_unused(model)
    if all(node.domain != CONTRIB for node in model.graph.all_nodes()):
        model.opset_imports.pop(CONTRIB, None)
