"""Which tensors are worth observing."""

import onnx_ir as ir

from quantcli.graph.edit import all_values, is_constant, name_of
from quantcli.graph.flow import around_convolutions, channel_axes, trailing_clamp
from quantcli.graph.layers import Layer, may_be_float
from quantcli.graph.operators import Trait, data_inputs, has, operator_of


def watched_tensors(model: ir.Model, layers: list[Layer], every_operator: bool) -> list[str]:
    """What integer kernels read and write; with `every_operator`, what any target quantizes."""
    wanted = around_convolutions(layers) | {layer.input for layer in layers}
    return [
        name_of(value)
        for value in all_values(model)
        if not is_constant(value)
        and may_be_float(value)
        and (value in wanted or (every_operator and _has_own_range(value)))
    ]


def named_channel_axes(layers: list[Layer]) -> dict[str, int]:
    """Channels cost several passes, so only tensors that could be rescaled by channel get them."""
    rescalable = _rescalable(layers)
    return {name_of(v): axis for v, axis in channel_axes(layers).items() if v in rescalable}


def _rescalable(layers: list[Layer]) -> set[ir.Value]:
    """Layers' inputs, and the tensors upstream whose scaling would carry through to them."""
    found: set[ir.Value] = set()
    pending = [layer.input for layer in layers if layer.computes]
    while pending:
        value = pending.pop()
        if value is not None and value not in found:
            found.add(value)
            node = value.producer()
            if node is not None and (operator_of(node).homogeneous or has(node, Trait.GATES)):
                pending += data_inputs(node)
    return found


def _has_own_range(value: ir.Value) -> bool:
    node = value.producer()
    if node is None:
        return True
    if operator_of(node).integer == "moves":
        return is_constant(node.inputs[0]) and operator_of(node).layer is not None
    return trailing_clamp(value) is None and bool(value.uses() or value.is_graph_output())
