"""Which nodes must keep float32, because float16 would overflow, underflow or be too coarse."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import name_of, producer
from quantcli.graph.flow import exact_nodes
from quantcli.graph.layers import may_be_float
from quantcli.graph.masks import masked_scores
from quantcli.graph.operators import Trait, has, is_layer
from quantcli.graph.storage import row_chunks
from quantcli.graph.walk import flood

_LARGEST = 65504
_HEADROOM = 2  # new data may be this much louder than calibration's
_SMALLEST = 2.0**-16  # below it, float16 keeps under 8 bits


def needing_float32(
    model: ir.Model,
    ranges: Mapping[str, TensorStatistics],
    half_kernels: bool,
    unable: set[ir.Node],
) -> set[ir.Node]:
    """`unable` have no float16 form, and are among those given back."""
    nodes = list(model.graph.all_nodes())
    unfit = _too_large(nodes, ranges) | _too_small(nodes, ranges)
    unfit |= masked_scores(model, _LARGEST)
    kept = {node for node in nodes if not unfit.isdisjoint([*node.inputs, *node.outputs])}
    kept |= exact_nodes(model) | _phases(nodes)
    if not half_kernels:
        products = (node for node in nodes if node.op_type == "MatMulInteger")
        scalings = flood(products, ir.Node.successors, _spells_out_a_kernel)
        kept |= scalings | {maker for node in scalings for maker in node.predecessors()}
        kept |= {node for node in nodes if has(node, Trait.QDQ)} | set(_batch_transposes(nodes))
    # A runtime fuses a Q, its DQ and their reader only if no Cast parts them.
    return flood(kept, _fused_with, lambda _: True) | unable


def _too_large(nodes: Iterable[ir.Node], ranges: Mapping[str, TensorStatistics]) -> set[ir.Value]:
    """A tensor with no range is as large as its inputs, unless its operator says otherwise."""
    found: set[ir.Value] = set()
    for node in nodes:
        floats = [value for value in node.inputs if value is not None and may_be_float(value)]
        found |= {value for value in floats if (_absmax(value, ranges) or 0) > _LARGEST}
        inherits = not found.isdisjoint(floats) and not has(node, Trait.NORMALIZES)
        for value in filter(may_be_float, node.outputs):
            absmax = _absmax(value, ranges)
            if inherits or has(node, Trait.AMPLIFIES) if absmax is None else absmax > _LARGEST:
                found.add(value)
    return found


def _too_small(nodes: Iterable[ir.Node], ranges: Mapping[str, TensorStatistics]) -> set[ir.Value]:
    """Tensors that are tiny throughout, and those that only an epsilon keeps from zero."""
    found: set[ir.Value] = set()
    for node in nodes:
        tensors = (v for v in (*node.inputs, *node.outputs) if v is not None and may_be_float(v))
        found |= {value for value in tensors if 0 < (_absmax(value, ranges) or 0) < _SMALLEST}
        guards = any(value in found for value in node.inputs) and has(node, Trait.KEEPS_EPSILON)
        found |= set(node.outputs) if guards and _reaches_a_pole(node) else set()
    return found


def _reaches_a_pole(start: ir.Node) -> bool:
    """Whether its result is divided by, or has its logarithm taken."""
    passed = flood([start], ir.Node.successors, lambda node: has(node, Trait.KEEPS_EPSILON))
    readers = (reader for node in passed for reader in node.successors())
    return any(reader.op_type in ("Div", "Log", "Pow", "Reciprocal") for reader in readers)


def _absmax(value: ir.Value, ranges: Mapping[str, TensorStatistics]) -> float | None:
    """Of its finite values, since float16 holds infinity. None if they are unknown."""
    if value.const_value is not None:
        chunks = (np.abs(chunk) for chunk in row_chunks(value.const_value))
        return max(float(c.max(initial=0, where=np.isfinite(c))) for c in chunks)
    tensor = ranges.get(name_of(value))
    return _HEADROOM * max(tensor.high, -tensor.low) if tensor and tensor.count else None


def _phases(nodes: Iterable[ir.Node]) -> set[ir.Node]:
    """What computes an angle from positions: at 2,048, float16's step is 2."""
    waves = [node for node in nodes if node.op_type in ("Cos", "Sin")]
    return flood(
        waves, _float_makers, lambda node: node.op_type == "MatMul" or not is_layer(node.op_type)
    )


def _float_makers(node: ir.Node) -> Iterator[ir.Node | None]:
    return (value.producer() for value in node.inputs if value and may_be_float(value))


def _batch_transposes(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """With their products. ONNX Runtime 1.23 to 1.32 crashes as it fuses the two in float16."""
    for product in (node for node in nodes if node.op_type == "MatMul"):
        for transpose in filter(None, (producer(value, "Transpose") for value in product.inputs)):
            order = transpose.attributes.get_ints("perm", ())
            yield from (transpose, product) if len(order) > 2 and order[0] == 1 else ()


def _spells_out_a_kernel(node: ir.Node) -> bool:
    after = {"Cast": "MatMulInteger", "Mul": "Cast", "Add": "Mul"}.get(node.op_type)
    return node.op_type == "MatMulInteger" or any(producer(v, after or "") for v in node.inputs)


def _fused_with(node: ir.Node) -> Iterator[ir.Node | None]:
    yield from (producer(value, "DequantizeLinear") for value in node.inputs)
    if node.op_type == "DequantizeLinear":
        yield producer(node.inputs[0], "QuantizeLinear")
    if has(node, Trait.QDQ):
        yield from node.successors()
