"""Take each channel's offset out of linear layers' inputs, so that no steps are spent on it.

    X W + b = (X - c) W + (b + c W),  with c halfway between each channel's extremes

The normalization that makes X subtracts c in its bias, so no node is added (Wei et al. 2023,
"Outlier Suppression+"). A residual sum that reads X gets c back from its other branch's bias.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import (
    Editor,
    constant,
    is_constant,
    name_of,
    other_input,
    remove_unused,
    sole_reader,
)
from quantcli.graph.layers import Layer, find_layers
from quantcli.graph.operators import Trait, has, op_name, operator_of

_SUFFIX = "centred"
_NORM_BIAS = 2  # a normalization's input
_WORTH_CENTRING = 0.95  # the most that may remain of the channels' squared peaks


@dataclass(frozen=True, eq=False)
class Centred:
    model: ir.Model
    origins: Mapping[str, tuple[str, Array]]  # a new tensor: the source tensor, and its centre


class _Uses(NamedTuple):
    """The layers whose biases make up for a tensor's shift."""

    readers: list[Layer]
    branches: list[Layer]  # their results are added to it

    @property
    def changed(self) -> list[ir.Value]:
        """The tensors between the shift and the biases that undo it."""
        products = [x.node.outputs[0] for x in self.readers if not x.has_bias_input]
        return [*products, *(layer.output for layer in self.branches)]


def centre(
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    readers: Collection[str],
    fixed: Collection[str],
) -> Centred:
    """A copy of `model`, with the inputs of `readers` centred where that is possible.

    `readers` are layers' keys. Tensors in `fixed` must keep their values.
    """
    model = model.clone()
    layers = [x for x in find_layers(model) if x.kind == "linear" and x.takes_bias]
    by_node = {layer.node: layer for layer in layers if layer.key in readers}
    by_output = {layer.output: layer for layer in layers}
    chosen: dict[ir.Value, tuple[Array, _Uses]] = {}
    for value in dict.fromkeys(layer.input for layer in by_node.values()):
        if value is None or not _has_own_bias(value):
            continue
        uses = _uses_of(value, by_node, by_output)
        if uses is None or any(name_of(tensor) in fixed for tensor in (value, *uses.changed)):
            continue
        centres = _centres(statistics.get(name_of(value)), uses.readers[0].input_channels)
        if centres is not None:
            chosen[value] = centres, uses
    return Centred(model, _shift(model, chosen))


def _has_own_bias(value: ir.Value) -> bool:
    """Whether a normalization makes it, and adds a constant for each of its last channels."""
    node = value.producer()
    if node is None or value is not node.outputs[0] or operator_of(node).gain_axis != -1:
        return False
    bias = node.inputs[_NORM_BIAS] if len(node.inputs) > _NORM_BIAS else None
    return is_constant(bias) and not value.is_graph_output()


def _uses_of(
    value: ir.Value, by_node: Mapping[ir.Node, Layer], by_output: Mapping[ir.Value, Layer]
) -> _Uses | None:
    """None if some node would see the shift."""
    uses = _Uses([], [])
    for node in value.consumers():
        if has(node, Trait.READS_SHAPE):
            continue
        if (reader := by_node.get(node)) and reader.input is value:
            uses.readers.append(reader)
            continue
        addend = other_input(node, value) if op_name(node) == "Add" else None
        branch = by_output.get(addend) if addend is not None else None
        if branch is None or sole_reader(branch.output) is not node:
            return None
        uses.branches.append(branch)
    width = uses.readers[0].input_channels
    return uses if all(branch.outputs == width for branch in uses.branches) else None


def _centres(tensor: TensorStatistics | None, width: int) -> Array | None:
    """None if they are unknown, or too near zero to matter."""
    if not tensor or not tensor.channels or len(tensor.channels.low) != width or tensor.masked:
        return None
    channels = tensor.channels
    centres = (channels.low + channels.high) / 2
    remaining = np.square(channels.high - centres).sum()
    if not remaining < _WORTH_CENTRING * np.square(channels.absmax).sum():
        return None
    return centres.astype(np.float32)


def _shift(
    model: ir.Model, chosen: Mapping[ir.Value, tuple[Array, _Uses]]
) -> dict[str, tuple[str, Array]]:
    """A tensor whose values change gets a new name."""
    editor = Editor(model)
    origins = {}
    added: defaultdict[Layer, list[Array]] = defaultdict(list)
    for value, (centres, uses) in chosen.items():
        norm = value.producer()
        assert norm is not None
        bias = np.asarray(constant(norm.inputs[_NORM_BIAS]))
        editor.set_input(norm, _NORM_BIAS, bias - centres, _SUFFIX)
        for layer in uses.readers:
            pieces = [centres @ piece[0].astype(np.float64) for _, piece in layer.matrix_pieces()]
            added[layer].append(np.concatenate(pieces))
        for layer in uses.branches:
            added[layer].append(centres)
        source = name_of(value)
        for tensor in (value, *uses.changed):
            tensor.name = editor.unique(f"{name_of(tensor)}_{_SUFFIX}")
        origins[name_of(value)] = source, centres
    for layer, shifts in added.items():
        own = layer.bias()
        layer.set_bias(editor, np.sum(shifts if own is None else [own, *shifts], 0), _SUFFIX)
    remove_unused(model)
    return origins
