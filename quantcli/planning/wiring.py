"""Where QDQ pairs go, given the nodes that run on integers."""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from quantcli.graph.edit import constant, is_constant, is_optional_input, name_of, producer
from quantcli.graph.flow import LARGEST_CONSTANT, exact_nodes, integer_results, trailing_clamp
from quantcli.graph.layers import layer_of, layers_of, may_be_float
from quantcli.graph.operators import data_inputs, operator_of
from quantcli.planning.plan import Wiring

HasRange = Callable[[ir.Value], bool]

_GAIN_AND_SHIFT = 3  # a normalization's inputs up to these; a mean and a variance stay float


def wire_kernels(model: ir.Model, nodes: Sequence[ir.Node], has_range: HasRange) -> Wiring:
    """DQ, operator, Q for each node. A linear layer has a kernel that writes floats."""
    writers = [node for node in nodes if operator_of(node).layer != "linear"]
    reads = [use for node in nodes for use in _activation_uses(node)]
    return _around(writers, reads)


def wire_inputs(model: ir.Model, nodes: Sequence[ir.Node], has_range: HasRange) -> Wiring:
    """Only what layers and residual sums read.

    The runtime moves each Q back, through a Concat too, and fuses it into the layer before it.
    """
    reads = [use for node in nodes if layer_of(node) for use in _activation_uses(node)]
    convolutions = {node for node in nodes if operator_of(node).layer == "conv"}
    for add in (node for node in model.graph.all_nodes() if node.op_type == "Add"):
        # One operand stays bare, so that the sum fuses into the convolution that makes it.
        operands = data_inputs(add)
        fused = next((v for v in operands if producer(v, "Conv") in convolutions), None)
        if fused is not None:
            reads += [(add, i) for i, v in enumerate(operands) if v is not fused and has_range(v)]
    return Wiring(reads=_named(reads))


def wire_everything(model: ir.Model, nodes: Sequence[ir.Node], has_range: HasRange) -> Wiring:
    """Every operator whose tensors have ranges, with its constants, but for excluded layers."""
    chosen = set(nodes)
    exact = exact_nodes(model)
    known: set[ir.Value] = set()  # movers' outputs, which take their input's range
    writers = []
    reads = []
    absorbed = set()
    for node in model.graph.all_nodes():
        operator = operator_of(node)
        weighted = any(layers_of(node))
        uses = _activation_uses(node) if weighted else _float_uses(node)
        inputs = [value for _, index in uses if (value := node.inputs[index]) is not None]
        ready = all(v in known or has_range(v) or _is_quantizable_constant(v) for v in inputs)
        if weighted and operator.layer == "table" and node in chosen:
            known.add(node.outputs[0])
            writers.append(node)
            reads.append((node, 0))
        elif node in exact or node in absorbed or (weighted and node not in chosen):
            continue
        elif ready and inputs and operator.integer == "moves" and not is_constant(inputs[0]):
            known.update(integer_results(node))
            writers.append(node)
            reads += uses
        elif ready and inputs and len(node.outputs) == 1 and has_range(integer_results(node)[0]):
            absorbed.add(trailing_clamp(node.outputs[0]))
            writers.append(node)
            reads += uses
    return _around(writers, reads)


def _around(writers: Sequence[ir.Node], reads: Iterable[tuple[ir.Node, int]]) -> Wiring:
    movers = {node for node in writers if operator_of(node).integer == "moves"}
    clamps = (trailing_clamp(node.outputs[0]) for node in writers if node not in movers)
    return Wiring(
        written=frozenset(name_of(v) for node in writers for v in integer_results(node) if v.name),
        reads=_named(reads),
        absorbed=frozenset(name_of(clamp) for clamp in clamps if clamp is not None),
        shares={
            name_of(value): name_of(source)
            for node in movers
            for value in integer_results(node)
            if (source := node.inputs[0]) is not None and not is_constant(source)
        },
    )


def _activation_uses(node: ir.Node) -> list[tuple[ir.Node, int]]:
    if operator_of(node).layer == "table" and any(layers_of(node)):
        return []
    count = 1 if any(layers_of(node)) else len(data_inputs(node))
    return [(node, index) for index in range(count)]


def _float_uses(node: ir.Node) -> list[tuple[ir.Node, int]]:
    """Settings, such as a Clip's bounds or a Resize's scales, are no operands."""
    operator = operator_of(node)
    count = operator.data if operator.integer or operator.exact else None
    if operator.gain_axis is not None:
        count = _GAIN_AND_SHIFT
    operands = enumerate(node.inputs[:count])
    return [(node, index) for index, value in operands if value is not None and may_be_float(value)]


def _is_quantizable_constant(value: ir.Value) -> bool:
    fixed = value.dtype == ir.DataType.FLOAT and not is_optional_input(value)
    content = constant(value) if fixed else None
    return content is not None and content.size > 0 and abs(content).max() < LARGEST_CONSTANT


def _named(uses: Iterable[tuple[ir.Node, int]]) -> frozenset[tuple[str, int]]:
    return frozenset((name_of(node), index) for node, index in uses)
