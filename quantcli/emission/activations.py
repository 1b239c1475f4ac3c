"""QDQ pairs on activations. The dequantized tensor keeps the source tensor's name."""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, absorb, constant, name_of
from quantcli.graph.operators import CONTRIB, operator_of
from quantcli.graph.prepare.opset import opset_of
from quantcli.numerics.affine import UNBOUNDED, Affine, asymmetric
from quantcli.planning.plan import Plan
from quantcli.planning.target import Target

_SIXTEEN_BIT_OPSET = 21
# A normalization's inputs.
_GAIN = 1
_SHIFT = 2


def wire(editor: Editor, plan: Plan, target: Target) -> None:
    wiring = plan.wiring
    pairs = _Pairs(editor)
    for node in list(editor.model.graph.all_nodes()):
        if name_of(node) in wiring.absorbed and (source := node.inputs[0]) is not None:
            absorb(source.producer() or node, source, node)
    ready: dict[tuple[str, Affine, ir.Graph | None], ir.Value] = {}
    for node in list(editor.model.graph.all_nodes()):
        affines: list[Affine] = []
        for index, value in enumerate(node.inputs):
            if value is None or (name_of(node), index) not in wiring.reads:
                continue
            content = constant(value)
            affines.append(
                plan.scales[name_of(value)].affine
                if content is None
                else _constant_affine(content, node, affines, target)
            )
            # The runtime fuses a DQ only with a node of its own graph.
            key = name_of(value), affines[-1], node.graph
            if key not in ready:
                chain = pairs.make(value, affines[-1])
                node.prepend(chain)
                ready[key] = chain[-1].outputs[0]
            node.replace_input_with(index, ready[key])
        for value in node.outputs:
            if (name := name_of(value)) in wiring.written:
                affine = plan.scales[name].affine
                chain = pairs.make(value, affine)
                ready[name, affine, node.graph] = editor.follow(value, chain, "float")


def _constant_affine(
    content: Array, node: ir.Node, earlier: list[Affine], target: Target
) -> Affine:
    """`earlier` has the node's other inputs. A normalization's gain and shift act as a layer's."""
    span = float(content.min()), float(content.max())
    if operator_of(node).gain_axis is not None and len(earlier) == _GAIN:
        return asymmetric(span)
    if operator_of(node).gain_axis is not None and len(earlier) == _SHIFT:
        least = max(map(abs, span)) / 2**30
        return Affine(max(earlier[0].scale * earlier[1].scale, least), 0, "int32")
    return target.affine(span, UNBOUNDED)


class _Pairs:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._parameters: dict[Affine, list[ir.Value]] = {}

    def make(self, value: ir.Value, affine: Affine) -> list[ir.Node]:
        """Q and DQ; for a constant, a DQ of its integers."""
        editor = self._editor
        name = name_of(value)
        if affine not in self._parameters:
            self._parameters[affine] = [
                editor.constant(f"{name}_scale", np.float32(affine.scale)),
                editor.constant(f"{name}_zero", np.array(affine.zero_point, affine.dtype)),
            ]
        contrib = affine.dtype == "uint16" and opset_of(editor.model) < _SIXTEEN_BIT_OPSET
        domain = f"{CONTRIB}." if contrib else ""

        def step(op: str, source: ir.Value, suffix: str) -> ir.Node:
            return editor.make(domain + op, [source, *self._parameters[affine]], f"{name}_{suffix}")

        if (content := constant(value)) is not None:
            integers = editor.constant(f"{name}_quantized", affine.quantize(content))
            return [step("DequantizeLinear", integers, "dequantized")]
        there = step("QuantizeLinear", value, "quantized")
        return [there, step("DequantizeLinear", there.outputs[0], "dequantized")]
