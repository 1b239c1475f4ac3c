"""Even out the ranges of channels, so that one scale suits a whole tensor.

Dividing a channel by s and multiplying the weights that read it by s changes no result. This is
cross-layer equalization between convolutions, SmoothQuant before MatMuls, and activation-aware
scaling where only weights are quantized.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.equalization.groups import find_groups
from quantcli.equalization.rescale import rescale
from quantcli.equalization.strength import Noise, best_divisor
from quantcli.graph.edit import name_of
from quantcli.graph.layers import find_layers

# How much of a group's noise may remain for rescaling to be worth it, free or with a new Mul.
_WORTH_FOLDING, _WORTH_A_NODE = 0.95, 0.7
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
    glimpse: Mapping[str, TensorStatistics],
) -> Equalized:
    """A rescaled copy of `model`.

    `noise` has an entry for each layer that may change. Tensors in `written` are quantized where
    they are made, and those in `fixed` must keep their values. `glimpse` rests on a few batches,
    and is empty when there is no data.
    """
    model = model.clone()
    layers = [layer for layer in find_layers(model) if layer.key in noise]
    chosen = []
    for group in find_groups(layers):
        names = set(map(name_of, (*group.values, *group.passed)))
        breaks_kernels = group.needs_node and (
            any(name in written for name in names)
            or not any(noise[x.key].input for x in group.readers)
        )
        if breaks_kernels or any(name in fixed for name in names):
            continue
        divisor, remaining = best_divisor(group, statistics, noise, written, glimpse)
        worth = _WORTH_A_NODE if group.needs_node else _WORTH_FOLDING
        if remaining < (
            worth if glimpse or group.readers[0].kind != "conv" else _WORTH_A_HISTOGRAM
        ):
            chosen.append((group, divisor))
    return Equalized(model, rescale(model, chosen), len(chosen))
