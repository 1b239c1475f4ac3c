"""Where a pattern other than plain QDQ pays, on a target whose kernels have prices."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from quantcli.graph.edit import name_of, producer, sole_reader
from quantcli.graph.flow import integer_maker, integer_results, silu_of, trailing_clamp
from quantcli.graph.layers import Layer
from quantcli.planning.costs import Costs
from quantcli.planning.plan import Choice, QdqPatterns, Wiring


def choose_patterns(
    layers: Sequence[Layer], choices: Mapping[str, Choice], nodes: Collection[ir.Node], costs: Costs
) -> QdqPatterns:
    """`nodes` run on integers with calibrated ranges."""
    static = [layer for layer in layers if layer.node in nodes]
    rounding = [layer for layer in layers if choices[layer.key].format.ranges]
    pools = (node for node in nodes if node.op_type == "MaxPool" and node.inputs[0])
    return QdqPatterns(
        fused_biases=frozenset(x.name for x in static if costs.fusing_bias_pays(x)),
        rough_gelus=frozenset(map(name_of, filter(None, map(_gelu_before, rounding)))),
        float_results=frozenset(x.name for x in static if _writes_floats(x, nodes)),
        lone_pools=frozenset(name_of(pool) for pool in pools if _maker(pool) not in nodes),
        transposes_keys=any(layer.kind == "linear" for layer in rounding),
    )


def without_rounded_results(wiring: Wiring, convolutions: Iterable[ir.Node]) -> Wiring:
    """Their results stay float, to the end of a SiLU."""
    floats: set[str] = set()
    readers: set[str] = set()
    clamps: set[str] = set()
    for conv in convolutions:
        (result,) = integer_results(conv)
        silu = silu_of(result)
        floats |= {name_of(result), *(name_of(node.outputs[0]) for node in silu[:1])}
        readers |= set(map(name_of, silu))
        if clamp := trailing_clamp(conv.outputs[0]):
            clamps.add(name_of(clamp))
    reads = frozenset(use for use in wiring.reads if use[0] not in readers)
    return replace(
        wiring, written=wiring.written - floats, reads=reads, absorbed=wiring.absorbed - clamps
    )


def is_pointwise(layer: Layer) -> bool:
    """Whether it is a dense 1x1 convolution with no padding."""
    is_dense = layer.kind == "conv" and layer.groups == 1
    return (
        is_dense
        and layer.shape[2:] == (1, 1)
        and not any(layer.node.attributes.get_ints("pads", ()))
    )


def _writes_floats(layer: Layer, nodes: Collection[ir.Node]) -> bool:
    """A SiLU is as fast in float, and any other float reader would only undo the rounding."""
    if not is_pointwise(layer) or max(layer.node.attributes.get_ints("strides", [1])) > 1:
        return False
    (result,) = integer_results(layer.node)
    is_silu = result is layer.node.outputs[0] and bool(silu_of(result))
    return is_silu or not any(reader in nodes for reader in result.consumers())


def _maker(node: ir.Node) -> ir.Node | None:
    return integer_maker(node.inputs[0]) if node.inputs[0] else None


def _gelu_before(layer: Layer) -> ir.Node | None:
    source = layer.input
    if (division := producer(source, "Mul")) and source and sole_reader(source):
        source = division.inputs[0]  # equalization put it there
    gelu = source.producer() if source and sole_reader(source) else None
    return gelu if gelu and gelu.op_type == "Gelu" and layer.kind == "linear" else None
