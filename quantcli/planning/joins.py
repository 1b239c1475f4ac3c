"""A Concat that copies its parts' integers as they are, for 1x1 convolutions to read.

    sum of w (q - z) s  =  sum of (w s) q  -  sum of (w s) z

So each part's scale goes into the weights that read it, and its zero point into their bias. That
saves a pass and a rounding. Padding would break it, since no one integer then stands for zero.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import RoundedLayer, Rounder
from quantcli.arrays import Array
from quantcli.graph.edit import is_constant, name_of, producer
from quantcli.graph.layers import Layer, shared_weights
from quantcli.graph.storage import stored
from quantcli.planning.plan import Join, Plan, Scale
from quantcli.planning.qdq_patterns import is_pointwise
from quantcli.planning.scales import Scales

_RESCALED = "quantcli.rescaled"


def with_joins(plan: Plan, layers: Sequence[Layer], scales: Scales) -> Plan:
    shared = shared_weights(list(layers))
    readers = {
        layer.node: layer.input
        for layer in layers
        if layer.name in plan.integer_nodes and is_pointwise(layer) and layer.weight not in shared
    }
    joins = {}
    for value in dict.fromkeys(readers.values()):
        if value is None or scales.is_set_by_rule(name_of(value)):
            continue
        if join := _join_of(value, plan, readers):
            joins[name_of(value)] = join
    unused = {
        name: Scale(plan.scales[name].affine, "unused: its parts keep their own") for name in joins
    }
    return replace(plan, joins=joins, scales={**plan.scales, **unused})


def round_joined(layer: Layer, plan: Plan, rounder: Rounder) -> RoundedLayer:
    """For a layer that reads a join."""
    name = name_of(layer.input or layer.node)
    join = plan.joins[name]
    step = join.affine.scale
    ratios = np.repeat([part.scale / step for part in join.parts], join.widths).astype(np.float32)
    zero_points = np.repeat([part.zero_point for part in join.parts], join.widths)
    samples = rounder.samples and rounder.samples.rescaled({name: ratios})
    rescaled = replace(layer, weight=_rescaled_weight(layer, ratios))
    rounded = replace(rounder, samples=samples).layer(rescaled, plan.layers[layer.key], None)
    bias = -step * zero_points @ rounded.weight.values()[0].astype(np.float64)
    if rounded.bias is not None:
        bias += rounded.bias
    return RoundedLayer(rounded.weight, bias.astype(np.float32), bias_is_corrected=True)


def _join_of(value: ir.Value, plan: Plan, readers: Collection[ir.Node]) -> Join | None:
    concat = producer(value, "Concat")
    if concat is None or name_of(concat) not in plan.integer_nodes or value.is_graph_output():
        return None
    if concat.attributes.get_int("axis", 0) not in (1, -3):
        return None
    if not all(node in readers and node.graph is concat.graph for node in value.consumers()):
        return None
    parts = []
    widths = []
    for part in concat.inputs:
        width = part.shape[1] if part is not None and part.shape is not None else None
        if part is None or is_constant(part) or not isinstance(width, int):
            return None
        parts.append(plan.scales[name_of(part)].affine)
        widths.append(width)
    return Join(tuple(parts), tuple(widths))


def _rescaled_weight(layer: Layer, ratios: Array) -> ir.Value:
    """The same value for the same ratios, since a `Rounder` remembers its work by the weight."""
    known: dict[bytes, ir.Value] = layer.weight.meta.setdefault(_RESCALED, {})
    if ratios.tobytes() not in known:
        tensor = stored(layer.tensor.numpy() * ratios[:, None, None])
        known[ratios.tobytes()] = ir.Value(name=layer.weight.name, const_value=tensor)
    return known[ratios.tobytes()]
