"""Attention between packed layers, with one copy for each of its queries, keys, values and result.

Unpacking copies rows anyway, so it can as well put them in the order that the products read.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.packing.positions import RESHAPES, permutation
from quantcli.emission.packing.probes import Probe
from quantcli.emission.packing.region import Region
from quantcli.graph.edit import sole_reader
from quantcli.graph.operators import CONTRIB, op_name

PRODUCTS = ("MatMul", f"{CONTRIB}.FusedMatMul")
_MOVERS = RESHAPES | {"Transpose"}
_HEADS_RANK = 4


@dataclass(frozen=True)
class Heads:
    """Rows of tokens at one end of a chain of nodes, and a product's matrices at the other."""

    source: ir.Value
    movers: list[ir.Node]
    count: int
    width: int
    transposed: bool = False  # a head is [width, length], as keys are
    scalings: tuple[ir.Node, ...] = ()  # by one number each


@dataclass(frozen=True)
class Masking:
    """`add` ends the sum of attention's scores and of biases that no token's value changes."""

    scores: ir.Value
    biases: tuple[ir.Value, ...]
    add: ir.Node
    hides_padding_from_all: bool  # from padded queries too


def split_operands(
    region: Region, product: ir.Node, packed: Collection[ir.Value]
) -> list[Heads | None]:
    """For each of a product's operands, how it is made if it is a packed tensor's heads."""
    operands = [value for value in product.inputs if value is not None]
    if any(len(region.probes[0].shapes.get(value, ())) != _HEADS_RANK for value in operands):
        return []
    return [_split_heads(region, value, packed) for value in operands]


def masking_after(region: Region, product: ir.Node, keys: Heads) -> Masking | None:
    """If the product's second operand is attention's keys, and biases alone mask its scores."""
    if bool(product.attributes.get_int("transB", 0)) == keys.transposed:
        return None  # it sums over tokens, so they are values
    scores = product.outputs[0]
    while (node := sole_reader(scores)) and _is_scaling(region, node):
        scores = node.outputs[0]
    biases: list[ir.Value] = []
    add = None
    total = scores
    while (node := sole_reader(total)) and op_name(node) == "Add":
        biases += [value for value in node.inputs if value is not None and value is not total]
        add = node
        total = node.outputs[0]
    if add is None or node is None or op_name(node) != "Softmax":
        return None
    over_keys = node.attributes.get_int("axis", -1) in (-1, _HEADS_RANK - 1)
    keeps_shape = all(probe.shapes[total] == probe.shapes[scores] for probe in region.probes)
    if not over_keys or not keeps_shape or any(bias in region.positions for bias in biases):
        return None
    hidden = (probe.blocked[node] | probe.real[:, None, None] for probe in region.probes)
    return Masking(scores, tuple(biases), add, all(map(np.all, hidden)))


def _split_heads(region: Region, operand: ir.Value, packed: Collection[ir.Value]) -> Heads | None:
    movers: list[ir.Node] = []
    scalings: list[ir.Node] = []
    source = operand
    while source not in packed:
        node = source.producer()
        if node is None or not node.inputs or node.inputs[0] is None:
            return None
        if op_name(node) in _MOVERS:
            movers.insert(0, node)
        elif _is_scaling(region, node):
            scalings.insert(0, node)
        else:
            return None
        source = node.inputs[0]
    for transposed in (False, True):
        sizes = _head_sizes(region, operand, transposed)
        if sizes is None or not movers:
            continue
        heads = Heads(source, movers, *sizes, transposed, tuple(scalings))
        if all(_splits(probe, heads) for probe in region.probes):
            return heads
    return None


def joined_heads(region: Region, rows: ir.Value) -> Heads | None:
    """How rows of tokens are made from a product's result, if they are its heads side by side."""
    movers: list[ir.Node] = []
    source = rows
    while (node := source.producer()) and op_name(node) in _MOVERS and node.inputs[0] is not None:
        movers.insert(0, node)
        source = node.inputs[0]
    if node is None or op_name(node) not in PRODUCTS:
        return None
    sizes = _head_sizes(region, source, transposed=False)
    if sizes is None:
        return None
    heads = Heads(source, movers, *sizes)
    return heads if all(_joins(probe, heads) for probe in region.probes) else None


def _is_scaling(region: Region, node: ir.Node) -> bool:
    """A Mul or Div of its first input by one number."""
    if op_name(node) not in ("Mul", "Div") or (factor := node.inputs[1]) is None:
        return False
    shapes = {probe.shapes.get(factor) for probe in region.probes}
    return shapes <= {(), (1,)} and factor not in region.positions


def _head_sizes(region: Region, value: ir.Value, transposed: bool) -> tuple[int, int] | None:
    """The count and the width, if it is [batch, heads, length, width] in every probe."""
    found = set()
    for probe in region.probes:
        shape = probe.shapes.get(value, ())
        if len(shape) != _HEADS_RANK:
            return None
        batch, count, length, width = (*shape[:2], *shape[:1:-1]) if transposed else shape
        if (batch, length) != probe.real.shape:
            return None
        found.add((count, width))
    return found.pop() if len(found) == 1 else None


def _splits(probe: Probe, heads: Heads) -> bool:
    def wanted(numbers: Array) -> Array:
        by_token = numbers.reshape(*probe.real.shape, heads.count, heads.width)
        return by_token.transpose((0, 2, 3, 1) if heads.transposed else (0, 2, 1, 3))

    return _moves_as(probe, heads, wanted)


def _joins(probe: Probe, heads: Heads) -> bool:
    return _moves_as(probe, heads, lambda numbers: numbers.transpose(0, 2, 1, 3))


def _moves_as(probe: Probe, heads: Heads, wanted: Callable[[Array], Array]) -> bool:
    """Number the source's values, and see where the chain puts them."""
    shape = probe.shapes[heads.source]
    numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    moved = numbers
    for node in heads.movers:
        if node.op_type == "Transpose":
            moved = moved.transpose(permutation(node, moved.ndim))
        else:
            moved = moved.reshape(probe.shapes[node.outputs[0]])
    return np.array_equal(moved.ravel(), wanted(numbers).ravel())
