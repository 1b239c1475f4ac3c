"""Statistics and plans, as a report shows them."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from quantcli.calibration.ranges import auto_method, choose_range
from quantcli.calibration.statistics import Statistics, TensorStatistics
from quantcli.config.quantization import QuantizationSettings
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer
from quantcli.graph.prepare.half import half_source
from quantcli.numerics.affine import Range
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Plan, Scale
from quantcli.report_types import Histogram, LayerInfo, TensorInfo

_BINS = 48


def describe_tensors(
    tensors: Mapping[str, TensorStatistics],
    config: QuantizationSettings,
    feature_maps: Collection[str] = (),
) -> dict[str, TensorInfo]:
    """Each with the range that `config.method` chooses."""
    described = {}
    for name, tensor in tensors.items():
        described[name] = _describe(tensor)
        if tensor.count:
            method = auto_method(name in feature_maps) if config.method == "auto" else config.method
            _add_range(described[name], tensor, choose_range(tensor, method, config), method)
    return described


def describe_scaled_tensors(
    tensors: Mapping[str, TensorStatistics], scales: Mapping[str, Scale]
) -> dict[str, TensorInfo]:
    """With a range wherever the written model has one."""
    described = {name: _describe(tensor) for name, tensor in tensors.items()}
    for name, info in described.items():
        if scale := scales.get(name):
            affine = scale.affine
            info["scale"] = affine.scale
            info["zero_point"] = affine.zero_point
            # A value within half a step of the range is only rounded, and not clipped.
            _add_range(info, tensors[name], affine.range, scale.method, slack=affine.scale / 2)
    return described


def describe_layer(layer: Layer, plan: Plan) -> LayerInfo:
    choice = plan.layers[layer.key]
    stored_as = (half_source(layer.weight) or layer.tensor).dtype.numpy().name
    return LayerInfo(
        name=layer.name,
        op=layer.node.op_type,
        precision=stored_as if choice.format is FLOAT32 else choice.format.name,
        reason=choice.reason,
        weight=layer.source_weight,
        parameters=math.prod(layer.shape),
        input=None if layer.input is None else name_of(layer.input),
    )


def unseen_warnings(layers: list[Layer], tensors: Mapping[str, TensorStatistics]) -> list[str]:
    unseen = [
        layer.name
        for layer in layers
        if layer.computes and layer.input is not None and name_of(layer.input) not in tensors
    ]
    if not unseen:
        return []
    return [
        f"{len(unseen)} layer(s) never ran during calibration, so they get a slower format that "
        f"needs no range. The first is {unseen[0]}. Add data that takes that branch."
    ]


def gap_warnings(statistics: Statistics) -> list[str]:
    numbers = sorted({number for number, _ in statistics.batches})
    first = next((place for place, number in enumerate(numbers) if place != number), None)
    if first is None:
        return []
    return [
        f"The statistics lack at least {numbers[-1] + 1 - len(numbers)} batch(es) of the data; the "
        f"first is number {first + 1}. Is a shard missing?"
    ]


def _describe(tensor: TensorStatistics) -> TensorInfo:
    info = TensorInfo(min=None, max=None, batches=tensor.batches, non_finite=tensor.non_finite)
    if tensor.count:
        info["min"] = tensor.low
        info["max"] = tensor.high
    if tensor.count and len(tensor.histogram.keys):
        values, counts = tensor.points
        low, high = tensor.span
        places = np.minimum((values - low) / ((high - low) or 1) * _BINS, _BINS - 1).astype(int)
        bins = np.bincount(places, counts, _BINS).astype(np.int64).tolist()
        info["histogram"] = Histogram(low=low, high=high, counts=bins)
    return info


def _add_range(
    info: TensorInfo, tensor: TensorStatistics, span: Range, method: str, slack: float = 0
) -> None:
    info["range"] = list(span)
    info["method"] = method
    if tensor.count and len(tensor.histogram.keys):
        values, counts = tensor.points
        outside = (values < span[0] - slack) | (values > span[1] + slack)
        info["clipped"] = float(counts[outside].sum() / counts.sum())
