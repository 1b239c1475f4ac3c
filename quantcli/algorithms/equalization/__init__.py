"""Even out the ranges of channels, so that one scale suits a whole tensor.

    X W = (X / s) (s W),  with s = absmax(X) ** a / norm(W) ** (1 - a) for each channel

Between convolutions this is cross-layer equalization (Nagel et al. 2019, "Data-Free Quantization
Through Weight Equalization and Bias Correction"). Before a MatMul it is SmoothQuant (Xiao et al.
2022). Where only weights are quantized it is AWQ (Lin et al. 2023). The strength `a` is chosen for
each group of tensors.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from quantcli.algorithms.equalization.groups import Group, find_groups
from quantcli.algorithms.equalization.rescale import rescale
from quantcli.algorithms.equalization.strength import Noise, best_divisor
from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import name_of
from quantcli.graph.layers import find_layers
from quantcli.graph.prepare.half import source_types

# How much of a group's noise may remain for rescaling to be worth it, free or with a new Mul.
_WORTH_FOLDING = 0.95
_WORTH_A_NODE = 0.7
# With no data to observe it again, a rescaled feature map can no longer be clipped.
_WORTH_A_HISTOGRAM = 0.2


@dataclass(frozen=True, eq=False)
class Equalized:
    model: ir.Model
    origins: Mapping[str, tuple[str, Array]]  # a new tensor: the source tensor, and its divisor
    groups: int


def equalize(
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    noise: Mapping[str, Noise],
    written: Collection[str],
    fixed: Collection[str],
    fit_statistics: Mapping[str, TensorStatistics],
) -> Equalized:
    """A rescaled copy of `model`.

    `noise` has an entry for each layer that may change. Tensors in `written` are quantized where
    they are made, and those in `fixed` must keep their values. `fit_statistics` rests on a few
    batches, and is empty when there is no data.
    """
    model = model.clone()
    layers = [layer for layer in find_layers(model) if layer.key in noise]
    in_half = source_types(model) is not None
    chosen = []
    for group in find_groups(layers):
        names = set(map(name_of, (*group.values, *group.passed)))
        if not names.isdisjoint(fixed):
            continue
        if group.needs_node and not (names.isdisjoint(written) and _may_add_node(group, noise)):
            continue
        divisor, remaining = best_divisor(group, statistics, noise, written, fit_statistics)
        if in_half and not group.clamps:
            divisor = divisor / divisor.min()  # no value grows, so none can overflow
        if remaining < _worth(group, has_data=bool(fit_statistics)):
            chosen.append((group, divisor))
    return Equalized(model, rescale(model, chosen), len(chosen))


def _may_add_node(group: Group, noise: Mapping[str, Noise]) -> bool:
    rounds_inputs = any(noise[layer.key].input_steps for layer in group.readers)
    return rounds_inputs or group.follows_cached_attention


def _worth(group: Group, has_data: bool) -> float:
    if group.readers[0].kind == "conv" and not has_data:
        return _WORTH_A_HISTOGRAM
    return _WORTH_A_NODE if group.needs_node else _WORTH_FOLDING
