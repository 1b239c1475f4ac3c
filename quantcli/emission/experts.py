"""A mixture of experts on ONNX Runtime's QMoE, which reads only the experts that are picked."""

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounded
from quantcli.emission.blocks import scales_in_float
from quantcli.emission.products import replace_node
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.operators import CONTRIB
from quantcli.graph.prepare.half import half_source
from quantcli.graph.storage import row_chunks, spill
from quantcli.numerics.blocks import pack_nibbles
from quantcli.planning.plan import Choice

# By MoE's input for a weight: where QMoE takes the weight, and where its zero points. Its scales
# and its bias follow the weight.
_PLACES = {2: (2, 11), 4: (5, 12), 6: (8, 13)}
_MIDDLE_NIBBLE = 8


class ExpertWriter:
    """One kernel takes all of a node's weights, so it is written with the last of them."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._rounded: dict[ir.Node, dict[int, Rounded]] = {}

    def write(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        so_far = self._rounded.setdefault(layer.node, {})
        so_far[layer.slot] = rounded
        layers = list(layers_of(layer.node))
        if len(so_far) < len(layers):
            return
        node = layer.node
        inputs = dict(enumerate(node.inputs[:2]))
        for each in layers:
            inputs |= self._inputs_for(each, choice, so_far[each.slot])
        last = max(place for place, value in inputs.items() if value is not None)
        kernel = self._editor.make(
            f"{CONTRIB}.QMoE",
            [inputs.get(place) for place in range(last + 1)],
            f"{name_of(node.outputs[0])}_blocks",
            expert_weight_bits=choice.format.bits,
            block_size=choice.block,
        )
        kernel.attributes.update(node.attributes)
        if half_source(layer.weight) is not None:
            # Or CUDA takes the bytes to be in its own order. Older runtimes refuse the setting, and
            # a GPU runs only 16-bit experts, so a float32 model goes without it.
            kernel.attributes["weights_prepacked"] = ir.AttrInt64("weights_prepacked", 0)
        replace_node(self._editor, node, [kernel])

    def _inputs_for(
        self, layer: Layer, choice: Choice, rounded: Rounded
    ) -> dict[int, ir.Value | None]:
        editor = self._editor
        name = name_of(layer.weight)
        experts, outputs, inputs = layer.shape
        grid = rounded.grid
        rows = row_chunks(rounded.rows)
        if grid.low < 0:  # the kernel takes integers with no zero point as centred on 8
            rows = ((chunk + _MIDDLE_NIBBLE).astype(np.uint8) for chunk in rows)
        if choice.format.bits == 4:
            rows = map(pack_nibbles, rows)
        shape = experts, outputs, inputs * choice.format.bits // 8
        data = spill((chunk.data for chunk in rows), ir.DataType.UINT8, shape)
        scales = grid.scale[0].T.reshape(experts, outputs, -1)
        place, place_of_zeros = _PLACES[layer.slot]
        biases = layer.node.inputs[layer.slot + 1 : layer.slot + 2]
        found = {
            place: editor.constant(f"{name}_{choice.format.name}", data),
            place + 1: scales_in_float(editor, layer.node, f"{name}_scales", scales),
            place + 2: next(iter(biases), None),
        }
        if choice.format.zero_points:
            zeros = grid.zero[0].T.reshape(scales.shape).astype(np.uint8)
            found[place_of_zeros] = editor.constant(f"{name}_zeros", pack_nibbles(zeros))
        return found
