"""Q/DQ pairs on activations. The dequantized tensor keeps the source tensor's name."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, absorb, constant, name_of
from quantcli.graph.operators import CONTRIB
from quantcli.graph.prepare.opset import opset_of
from quantcli.numerics.affine import Affine
from quantcli.planning.plan import Plan

_SIXTEEN_BIT_OPSET = 21


def wire(editor: Editor, plan: Plan) -> None:
    wiring, pairs = plan.wiring, _Pairs(editor)
    nodes = list(editor.model.graph.all_nodes())
    for node in nodes:
        if name_of(node) in wiring.absorbed and (source := node.inputs[0]) is not None:
            absorb(source.producer() or node, source, node)
    ready: dict[tuple[str, ir.Graph | None], ir.Value] = {}
    for node in (node for node in nodes if node.graph is not None):
        for index, value in enumerate(node.inputs):
            if value is not None and (name_of(node), index) in wiring.reads:
                # The runtime fuses a DQ only with a node of its own graph.
                key = name_of(value), node.graph
                if key not in ready:
                    chain = pairs.make(value, plan.scales[key[0]].affine)
                    node.prepend(chain)
                    ready[key] = chain[-1].outputs[0]
                node.replace_input_with(index, ready[key])
        for value in node.outputs:
            if (name := name_of(value)) in wiring.written:
                chain = pairs.make(value, plan.scales[name].affine)
                ready[name, node.graph] = editor.follow(value, chain, "float")


class _Pairs:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._parameters: dict[Affine, list[ir.Value]] = {}

    def make(self, value: ir.Value, affine: Affine) -> list[ir.Node]:
        editor, name = self._editor, name_of(value)
        if affine not in self._parameters:
            self._parameters[affine] = [
                editor.constant(f"{name}_scale", np.float32(affine.scale)),
                editor.constant(f"{name}_zero", np.array(affine.zero_point, affine.dtype)),
            ]
        parameters = self._parameters[affine]
        contrib = affine.dtype == "uint16" and opset_of(editor.model) < _SIXTEEN_BIT_OPSET
        domain = f"{CONTRIB}." if contrib else ""
        if (content := constant(value)) is not None:
            chain, integers = [], editor.constant(f"{name}_quantized", affine.quantize(content))
        else:
            chain = [
                editor.make(f"{domain}QuantizeLinear", [value, *parameters], f"{name}_quantized")
            ]
            integers = chain[0].outputs[0]
        back = editor.make(
            f"{domain}DequantizeLinear", [integers, *parameters], f"{name}_dequantized"
        )
        return [*chain, back]
