"""How values flow between layers: clamps, channel axes, and what could run on integers."""

import math
from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import constant, is_constant, name_of, scalar, sole_reader
from quantcli.graph.layers import Layer, layers_of, may_be_float
from quantcli.graph.operators import Trait, data_inputs, has, op_name, operator_of
from quantcli.graph.walk import flood
from quantcli.numerics.affine import UNBOUNDED, Range, asymmetric
from quantcli.numerics.gradients import Activation, Clip, HardSwish

LARGEST_CONSTANT = 1e4  # from here on it is a mask
_SILU: Range = (-8, math.inf)  # below it, x * Sigmoid(x) is within 0.003 of zero


def clamp_bounds(node: ir.Node) -> Range | None:
    """The bounds of a Relu or Clip that a quantization range, which holds 0, can enforce."""
    if op_name(node) == "Relu":
        return 0.0, math.inf
    if op_name(node) != "Clip":
        return None
    given = [*node.inputs[1:], None, None][:2]
    low, high = (d if v is None else scalar(v) for v, d in zip(given, UNBOUNDED, strict=True))
    return (low, high) if low is not None and high is not None and low <= 0 < high else None


def trailing_clamp(value: ir.Value) -> ir.Node | None:
    """The clamp that alone reads `value`, and that its maker's output range can replace."""
    maker = value.producer()
    reader = sole_reader(value)
    if maker is not None and operator_of(maker).bounded:
        return None
    return reader if reader is not None and clamp_bounds(reader) else None


def integer_results(node: ir.Node) -> list[ir.Value]:
    """The tensors that are quantized when `node` runs on integers and writes integers."""
    if operator_of(node).integer == "moves":
        return list(node.outputs if node.op_type == "Split" else node.outputs[:1])
    return [(trailing_clamp(node.outputs[0]) or node).outputs[0]]


def activations(node: ir.Node) -> list[ir.Value]:
    """The inputs that carry data, and are no constants."""
    return [value for value in data_inputs(node) if not is_constant(value)]


def integer_maker(value: ir.Value) -> ir.Node | None:
    """The node that writes `value`, once a clamp has been absorbed by the node before it."""
    maker = value.producer()
    source = maker.inputs[0] if maker is not None and maker.inputs else None
    return source.producer() if source is not None and trailing_clamp(source) is maker else maker


def lower_bound(value: ir.Value | None) -> float:
    """What no input can take `value` below: after a ReLU or a GELU, also once it is equalized."""
    node = value.producer() if value is not None else None
    if node is None:
        return -math.inf
    factor = constant(node.inputs[1]) if op_name(node) == "Mul" else None
    if factor is not None and factor.size and factor.min() > 0:
        return lower_bound(node.inputs[0]) * float(factor.max())
    return operator_of(node).least


def sensitive_range(value: ir.Value) -> Range:
    """The range outside which no reader of `value` can tell a difference."""
    spans = [_sensitive_for(node, value) for node in value.consumers()]
    if value.is_graph_output() or not spans:
        return UNBOUNDED
    return min(span[0] for span in spans), max(span[1] for span in spans)


def _sensitive_for(reader: ir.Node, value: ir.Value) -> Range:
    if op_name(reader) == "HardSigmoid":
        return hard_sigmoid_ramp(reader)
    return _SILU if _is_part_of_silu(reader, value) else operator_of(reader).sensitive


def silu_of(x: ir.Value) -> tuple[ir.Node, ...]:
    """The Sigmoid and the Mul of x * Sigmoid(x), if nothing else reads `x`."""
    readers = sorted(x.consumers(), key=lambda node: node.op_type != "Sigmoid")
    alone = len(readers) == 2 and not x.is_graph_output()
    return tuple(readers) if alone and all(_is_part_of_silu(r, x) for r in readers) else ()


def _is_part_of_silu(reader: ir.Node, x: ir.Value) -> bool:
    """Whether it is the Sigmoid or the Mul of x * Sigmoid(x)."""
    for sigmoid in (node for node in x.consumers() if op_name(node) == "Sigmoid"):
        product = sole_reader(sigmoid.outputs[0])
        if product and op_name(product) == "Mul" and x in product.inputs:
            return reader in (sigmoid, product)
    return False


def hard_sigmoid_ramp(node: ir.Node) -> Range:
    """The inputs at which a HardSigmoid reaches 0 and 1; unbounded if it does not rise."""
    alpha = node.attributes.get_float("alpha", 0.2)
    beta = node.attributes.get_float("beta", 0.5)
    return (-beta / alpha, (1 - beta) / alpha) if alpha > 0 else UNBOUNDED


def exact_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes whose results decide a shape, or are an exponent.

    A length may be predicted from features that the outputs are made of too. Then only its
    predictor is exact, and not the network that makes the features.
    """
    seeds = (
        value.producer()
        for node in model.graph.all_nodes()
        for index, value in enumerate(node.inputs)
        if value is not None and index in operator_of(node).exact
    )
    features = _feature_nodes(model)
    return flood(
        seeds, ir.Node.predecessors, lambda n: not operator_of(n).ends_exact and n not in features
    )


def _feature_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes on a path of real numbers from a weighted layer to an output."""

    def sources(node: ir.Node) -> Iterable[ir.Node | None]:
        exact = operator_of(node).exact
        return (v.producer() for i, v in enumerate(node.inputs) if v and i not in exact)

    def is_real(node: ir.Node) -> bool:
        whole = operator_of(node).ends_exact or has(node, Trait.ROUNDS)
        return not whole and any(map(may_be_float, node.outputs))

    ends = (value.producer() for graph in model.graphs() for value in graph.outputs)
    feeding = flood(ends, sources, is_real)
    starts = (node for value in model.graph.inputs for node in value.consumers())
    see_values = flood(starts, ir.Node.successors, lambda node: not has(node, Trait.READS_SHAPE))
    layers = (node for node in feeding & see_values if any(layers_of(node)))
    return flood(layers, ir.Node.successors, feeding.__contains__)


def connectors(layers: list[Layer]) -> set[ir.Node]:
    """Nodes with integer kernels on a path from a convolution to another weighted layer."""
    after = flood((r for x in layers if x.convolves for r in _readers(x.node)), _readers, _connects)
    ends = (node for x in layers if x.computes or x.convolves for node in _makers(x.node))
    return flood(ends, _makers, after.__contains__)


def activated(layer: Layer, integer_nodes: Collection[str]) -> list[ir.Value]:
    """What integer nodes compute from a convolution's result alone, as the two of a SiLU do.

    They leave the integers when the layer does, so their noise counts as the layer's.
    """
    found = integer_results(layer.node) if layer.convolves else []
    for value in found:  # grows as it goes
        for node in value.consumers():
            computes = operator_of(node).integer not in (None, "moves", "clamps")
            if computes and name_of(node) in integer_nodes and not any(layers_of(node)):
                ready = all(operand in found for operand in activations(node))
                found += [v for v in integer_results(node) if ready and v not in found]
    return found[1:]


def pool_before(layer: Layer) -> ir.Node | None:
    """The global pool whose averages the layer reads."""
    node = layer.input.producer() if layer.input else None
    while node is not None and operator_of(node).integer == "moves" and node.inputs[0]:
        node = node.inputs[0].producer()
    return node if node is not None and op_name(node) == "GlobalAveragePool" else None


def is_lossy(connector: ir.Node) -> bool:
    """On integers it rounds a tensor whose channels nothing before it can equalize."""
    scales = operator_of(connector).data == 2 and any(map(is_constant, connector.inputs))
    return scales or has(connector, Trait.BENDS)


def around_convolutions(layers: list[Layer]) -> set[ir.Value]:
    """The tensors that convolutions, and the connectors after them, read and write."""
    nodes = (*connectors(layers), *(layer.node for layer in layers if layer.convolves))
    return {value for node in nodes for value in (*activations(node), *integer_results(node))}


def is_channels_last(connector: ir.Node) -> bool:
    """Integer convolutions keep their layout just after one, and on the way to the next."""
    ahead = flood([connector], _readers, _connects)
    others = (*_makers(connector), *(reader for node in ahead for reader in _readers(node)))
    return any(node is not None and op_name(node) == "Conv" for node in others)


def activation_of(layer: Layer) -> Activation:
    """The function that alone reads a layer's output, where its gradient is known."""
    reader = sole_reader(layer.output)
    if reader is not None and op_name(reader) == "HardSwish":
        return HardSwish()
    return Clip(*((clamp_bounds(reader) if reader is not None else None) or UNBOUNDED))


def channel_axes(layers: list[Layer]) -> dict[ir.Value, int]:
    """The channel axis of each tensor that a layer reads or writes, and of its like."""
    axes: dict[ir.Value, int] = {}
    computing = [layer for layer in layers if layer.computes]
    pending = [(x.input, x.channel_axis) for x in computing if x.input is not None]
    pending += [(x.output, x.channel_axis) for x in computing]
    for value, axis in pending:  # grows as it goes, so the nearest layer wins
        if value in axes or is_constant(value):
            continue
        axes[value] = axis
        for node in (value.producer(), *value.consumers()):
            if node is not None and keeps_channels(node, axis):
                pending += [(other, axis) for other in (*data_inputs(node), node.outputs[0])]
    return axes


def keeps_channels(node: ir.Node, axis: int) -> bool:
    operator = operator_of(node)
    return operator.keeps_channels and (axis == 1 or not operator.spatial)


def is_wrong_on_integers(node: ir.Node) -> bool:
    """Whether it has a setting that its integer kernel lacks or gets wrong."""
    settings = node.attributes
    if node.op_type == "AveragePool":
        overhangs = settings.get_int("ceil_mode") and settings.get_int("count_include_pad")
        return bool(overhangs) or "dilations" in settings
    if node.op_type == "Resize":
        crops = settings.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
        return crops or "axes" in settings
    if node.op_type == "HardSigmoid":
        return hard_sigmoid_ramp(node) == UNBOUNDED
    return node.op_type == "MaxPool" and len(node.outputs) > 1


def _connects(node: ir.Node) -> bool:
    if operator_of(node).integer in (None, "clamps") or is_wrong_on_integers(node):
        return False
    if node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") != "nearest":
        return False
    operands = activations(node)
    fixed = (constant(value) for value in data_inputs(node) if value not in operands)
    fits = all(content is not None and _fits_8_bits(node, content) for content in fixed)
    return fits and bool(operands) and all(map(may_be_float, operands))


def _fits_8_bits(node: ir.Node, content: Array) -> bool:
    """A shift for each channel is rounded no more coarsely than the sum. Factors must be exact."""
    per_channel = content.size == max(content.shape, default=1) > 0
    if content.dtype != np.float32 or not per_channel or not abs(content).max() < LARGEST_CONSTANT:
        return False
    rounded = asymmetric((float(content.min()), float(content.max()))).round_trip(content)
    return node.op_type == "Add" or (
        node.op_type == "Mul" and np.allclose(rounded, content, atol=0)
    )


def _readers(node: ir.Node) -> Iterable[ir.Node]:
    for value in integer_results(node):
        yield from (
            r for r in value.consumers() if r.graph is node.graph and value in data_inputs(r)
        )


def _makers(node: ir.Node) -> Iterable[ir.Node | None]:
    return map(integer_maker, data_inputs(node))
