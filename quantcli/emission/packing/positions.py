"""Prove that nothing at a padded position reaches a real one.

From the first layers on, each tensor is marked with the axes that count tokens. A rule for each
operator hands the marks on. An operator with no rule, or one that mixes positions, ends the proof.
Positions may mix in three ways alone:

    a Softmax that gives padded keys no weight
    a sum, or a product of matrices, whose padded terms are 0
    a pick of the first or the last position
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.packing.probes import Probe, Sizes, Unproved
from quantcli.graph.edit import constant, name_of, scalar
from quantcli.graph.operators import CONTRIB, Trait, has, op_name
from quantcli.graph.walk import flood

End: TypeAlias = Literal["first", "last"]

ELEMENTWISE = frozenset(
    "Abs Add Cast Clip Div Elu Equal Erf Exp Gelu Greater HardSigmoid HardSwish Identity IsNaN "
    "LeakyRelu Less Log Max Min Mish Mul Neg Not Pow Reciprocal Relu Sigmoid Softplus Sqrt Sub Sum "
    f"Tanh Where {CONTRIB}.BiasGelu {CONTRIB}.FastGelu {CONTRIB}.Gelu {CONTRIB}.QuickGelu".split()
)
RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
NORMS = frozenset({"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"})
# Each row of the first input times a matrix that has no positions.
LINEAR = frozenset(
    {"Gemm", "MatMulInteger", f"{CONTRIB}.MatMulIntegerToFloat", f"{CONTRIB}.MatMulNBits"}
)
_REDUCTIONS = ["ArgMax", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"]


@dataclass(frozen=True)
class Positions:
    """Axes count from the end, as broadcasting does."""

    # Samples are this axis's slowest part. If tokens share it, it has a row for every token.
    batch: int
    tokens: frozenset[int]
    zeros: frozenset[int] = frozenset()  # of those, the axes along which padded entries are 0

    @property
    def axes(self) -> frozenset[int]:
        return self.tokens | {self.batch}

    def moved(self, move: Callable[[int], int]) -> "Positions":
        return Positions(
            move(self.batch), frozenset(map(move, self.tokens)), frozenset(map(move, self.zeros))
        )

    def without(self, axis: int) -> "Positions":
        return Positions(self.batch, self.tokens - {axis}, self.zeros - {axis})

    def real_along(self, axis: int, shape: Sizes, real: Array) -> Array:
        """A mask [batch, length], laid along the batch axis and one token axis of a tensor."""
        sizes = [1] * len(shape)
        sizes[self.batch] = shape[self.batch]
        sizes[axis] = shape[axis]
        if axis == self.batch:
            return real.reshape(sizes)
        repeated = real.repeat(shape[self.batch] // len(real), axis=0)
        return (repeated if self.batch < axis else repeated.T).reshape(sizes)


BY_TOKEN = Positions(batch=-3, tokens=frozenset({-2}))  # [batch, length, channels]


class Tracker:
    def __init__(self, probes: Sequence[Probe], from_mask: Collection[ir.Value]) -> None:
        self.probes = probes
        self.positions: dict[ir.Value, Positions] = {}
        self.picked: set[End] = set()  # positions that are read whether they are padded or not
        self._from_mask = from_mask

    def follow(self, node: ir.Node) -> None:
        """Mark a node's outputs, if it reads a marked tensor."""
        if has(node, Trait.READS_SHAPE) or not self._marked(node):
            return
        rule = _RULES.get(op_name(node))
        measured = self.probes[0].shapes
        ports = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        if rule is None or node.graph is None or not all(value in measured for value in ports):
            raise _mixes(node)
        found = rule(self, node)
        results = node.outputs[:1] if op_name(node) == "DynamicQuantizeLinear" else node.outputs
        if found.tokens:
            self.positions.update(dict.fromkeys(results, found))

    def rank(self, value: ir.Value | None) -> int:
        assert value is not None
        return len(self.probes[0].shapes[value])

    def _marked(self, node: ir.Node) -> list[Positions]:
        return [self.positions[v] for v in node.inputs if v is not None and v in self.positions]

    def _data(self, node: ir.Node) -> Positions:
        """Of the first input, where the others are settings."""
        first = node.inputs[0]
        if first is None or first not in self.positions or len(self._marked(node)) > 1:
            raise _mixes(node)
        return self.positions[first]

    def _axis(self, node: ir.Node, axis: int) -> int:
        return axis if axis < 0 else axis - self.rank(node.inputs[0])

    def _beside(self, node: ir.Node, axes: Iterable[int]) -> Positions:
        """The result of working along `axes`, none of which may count samples or tokens."""
        data = self._data(node)
        if not data.axes.isdisjoint(axes):
            raise _mixes(node)
        return Positions(data.batch, data.tokens)

    def _elementwise(self, node: ir.Node) -> Positions:
        joined = _joined(node, self._marked(node))
        zeros = (axis for axis in joined.tokens if self._writes_zeros(node, joined, axis))
        return replace(joined, zeros=frozenset(zeros))

    def _writes_zeros(self, node: ir.Node, joined: Positions, axis: int) -> bool:
        def has_zeros(value: ir.Value | None) -> bool:
            if value in self.positions:
                return axis in self.positions[value].zeros
            return scalar(value) == 0 or self._mask_is(0, value, node, joined, axis)

        if node.op_type == "Where":
            condition, chosen, other = node.inputs
            may_choose = not self._mask_is(False, condition, node, joined, axis)
            may_not = not self._mask_is(True, condition, node, joined, axis)
            return (has_zeros(chosen) or not may_choose) and (has_zeros(other) or not may_not)
        if node.op_type == "Mul":
            return any(map(has_zeros, node.inputs))
        return node.op_type in ("Cast", "Identity") and has_zeros(node.inputs[0])

    def _mask_is(
        self, wanted: int, mask: ir.Value | None, node: ir.Node, joined: Positions, axis: int
    ) -> bool:
        """Whether an operand that the mask decides is `wanted` at each padded place on `axis`."""
        if mask is None or mask not in self.probes[0].masks:
            return False
        for probe in self.probes:
            real = joined.real_along(axis, probe.shapes[node.outputs[0]], probe.real)
            if not (real | (probe.masks[mask] == wanted)).all():
                return False
        return True

    def _rounding(self, node: ir.Node) -> Positions:
        scale = node.inputs[1] if len(node.inputs) > 1 else None
        if scale is not None and math.prod(self.probes[0].shapes[scale]) > 1:
            raise _mixes(node)
        return self._beside(node, ())

    def _norm(self, node: ir.Node) -> Positions:
        first = self._axis(node, node.attributes.get_int("axis", -1))
        return self._beside(node, range(first, 0))

    def _linear(self, node: ir.Node) -> Positions:
        if node.attributes.get_int("transA", 0):
            raise _mixes(node)
        return self._beside(node, [-1])

    def _along_axis(self, node: ir.Node) -> Positions:
        """Split and GatherElements, which leave the other axes as they are."""
        found = self._beside(node, [self._axis(node, node.attributes.get_int("axis", 0))])
        for probe in self.probes:
            before, after = (probe.shapes[v] for v in (node.inputs[0], node.outputs[0]) if v)
            if any(before[axis] != after[axis] for axis in found.axes):
                raise _mixes(node)
        return found

    def _concat(self, node: ir.Node) -> Positions:
        joined = _joined(node, self._marked(node))
        if self._axis(node, node.attributes.get_int("axis", 0)) in joined.axes:
            raise _mixes(node)
        return joined

    def _transpose(self, node: ir.Node) -> Positions:
        order = permutation(node, self.rank(node.inputs[0]))
        return self._data(node).moved(lambda axis: order.index(axis + len(order)) - len(order))

    def _reshape(self, node: ir.Node) -> Positions:
        data = self._data(node)
        found = {_reshaped(node, data, probe) for probe in self.probes}
        if len(found) > 1:
            raise _mixes(node)
        return found.pop()

    def _slice(self, node: ir.Node) -> Positions:
        starts, ends, given, steps = [*node.inputs[1:], None, None][:4]
        axes = constant(given)
        if axes is None:
            raise _mixes(node)
        if len(axes) == 1 and (steps is None or scalar(steps) == 1):
            axis = self._axis(node, int(axes[0]))
            if (scalar(starts), scalar(ends)) == (0, 1):
                return self._pick(node, axis, "first")
            if scalar(starts) == -1 and (scalar(ends) or 0) >= np.iinfo(np.int32).max:
                return self._pick(node, axis, "last")
        return self._beside(node, [self._axis(node, int(axis)) for axis in axes])

    def _gather(self, node: ir.Node) -> Positions:
        axis = self._axis(node, node.attributes.get_int("axis", 0))
        index = scalar(node.inputs[1])
        if index in (0, -1):
            found = self._pick(node, axis, "first" if index == 0 else "last")
        else:
            found = self._beside(node, [axis])
        added = self.rank(node.inputs[1]) - 1
        return found.moved(lambda other: other - added if other < axis else other)

    def _pick(self, node: ir.Node, axis: int, end: End) -> Positions:
        data = self._data(node)
        if axis not in data.tokens or axis == data.batch:
            return self._beside(node, [axis])
        self.picked.add(end)
        return data.without(axis)

    def _reduce(self, node: ir.Node) -> Positions:
        found = self._data(node)
        axes = [self._axis(node, axis) for axis in _reduced_axes(node)]
        adds = node.op_type in ("ReduceSum", "ReduceMean")
        for axis in axes:
            if axis == found.batch or (axis in found.tokens and not (adds and axis in found.zeros)):
                raise _mixes(node)
            found = found.without(axis)
        found = replace(found, zeros=frozenset())
        if node.attributes.get_int("keepdims", 1):
            return found
        return found.moved(lambda kept: kept + sum(axis > kept for axis in axes))

    def _softmax(self, node: ir.Node) -> Positions:
        data = self._data(node)
        axis = self._axis(node, node.attributes.get_int("axis", -1))
        if axis not in data.tokens or axis == data.batch:
            return self._beside(node, [axis])
        blocks = all(_blocks_padding(probe, node, data, axis) for probe in self.probes)
        if not blocks or not self._meets_mask(node):
            raise Unproved(f"the attention at {name_of(node)!r} may see padded tokens")
        return replace(data, zeros=frozenset({axis}))

    def _meets_mask(self, softmax: ir.Node) -> bool:
        """If another input had a say in the masking, the probes could not speak for all data."""

        def sources(node: ir.Node) -> Iterable[ir.Node | None]:
            return (value.producer() for value in node.inputs if value and value in self.positions)

        def adjusts_scores(node: ir.Node) -> bool:
            return op_name(node) in ELEMENTWISE | RESHAPES

        adjusting = flood(sources(softmax), sources, adjusts_scores)
        return any(value in self._from_mask for node in adjusting for value in node.inputs)

    def _product(self, node: ir.Node) -> Positions:
        settings = node.attributes
        moves_batch = settings.get_int("transBatchA", 0) or settings.get_int("transBatchB", 0)
        if moves_batch or min(map(self.rank, node.inputs)) < 2:
            raise _mixes(node)
        kept = []
        sums_tokens = False
        terms_vanish = False
        for value, flag, inner in zip(node.inputs, ("transA", "transB"), (-1, -2), strict=True):
            if value is None or value not in self.positions:
                continue
            operand = self.positions[value]
            if settings.get_int(flag, 0):
                operand = operand.moved(lambda axis: {-1: -2, -2: -1}.get(axis, axis))
            if operand.batch == inner:
                raise _mixes(node)
            sums_tokens |= inner in operand.tokens
            terms_vanish |= inner in operand.zeros
            kept.append(operand.without(inner))
        if sums_tokens and not terms_vanish:
            raise _mixes(node)
        return _joined(node, kept)


_RULES: dict[str, Callable[[Tracker, ir.Node], Positions]] = {
    **dict.fromkeys(ELEMENTWISE, Tracker._elementwise),
    **dict.fromkeys(RESHAPES, Tracker._reshape),
    **dict.fromkeys(NORMS, Tracker._norm),
    **dict.fromkeys(LINEAR, Tracker._linear),
    **dict.fromkeys(_REDUCTIONS, Tracker._reduce),
    "Concat": Tracker._concat,
    "DequantizeLinear": Tracker._rounding,
    "DynamicQuantizeLinear": Tracker._rounding,  # its range is a matter of rounding alone
    "Expand": Tracker._elementwise,
    "Gather": Tracker._gather,
    "GatherElements": Tracker._along_axis,
    "MatMul": Tracker._product,
    "QuantizeLinear": Tracker._rounding,
    "Slice": Tracker._slice,
    "Softmax": Tracker._softmax,
    "Split": Tracker._along_axis,
    "Transpose": Tracker._transpose,
    f"{CONTRIB}.FusedMatMul": Tracker._product,
}


def permutation(transpose: ir.Node, rank: int) -> list[int]:
    return list(transpose.attributes.get_ints("perm", range(rank)[::-1]))


def _mixes(node: ir.Node) -> Unproved:
    return Unproved(f"the {node.op_type} {name_of(node)!r} may mix padded tokens with real ones")


def _joined(node: ir.Node, operands: Sequence[Positions]) -> Positions:
    if len({operand.batch for operand in operands}) > 1:
        raise _mixes(node)
    return Positions(operands[0].batch, frozenset().union(*(x.tokens for x in operands)))


def _reduced_axes(node: ir.Node) -> list[int]:
    if node.op_type == "ArgMax":
        return [node.attributes.get_int("axis", 0)]
    given = constant(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if given is None or not len(given):
        raise _mixes(node)
    return [int(axis) for axis in given]


def _reshaped(node: ir.Node, data: Positions, probe: Probe) -> Positions:
    """A reshape keeps the order of values, so an axis is known by how many runs lie before it."""
    before, after = (probe.shapes[value] for value in (node.inputs[0], node.outputs[0]) if value)
    samples, length = probe.real.shape
    runs = {axis: math.prod(after[:axis]) for axis in range(-len(after), 0)}

    def find(runs_before: int, fits: Callable[[int], bool]) -> int:
        found = [axis for axis in runs if runs[axis] == runs_before and fits(after[axis])]
        if not found:
            raise _mixes(node)
        return found[0]

    batch = find(math.prod(before[: data.batch]), lambda size: size % samples == 0)

    def token_axis(axis: int) -> int:
        runs_before = math.prod(before[:axis]) * (samples if axis == data.batch else 1)
        if runs_before == runs[batch] * samples and after[batch] == samples * length:
            return batch
        return find(runs_before, lambda size: size == length)

    tokens, zeros = (frozenset(map(token_axis, axes)) for axes in (data.tokens, data.zeros))
    return Positions(batch, tokens, zeros)


def _blocks_padding(probe: Probe, softmax: ir.Node, scores: Positions, keys: int) -> bool:
    """Whether no real query gives weight to a padded key."""
    blocked = probe.blocked[softmax]
    harmless = blocked | scores.real_along(keys, blocked.shape, probe.real)
    for queries in scores.tokens - {keys}:
        harmless = harmless | ~scores.real_along(queries, blocked.shape, probe.real)
    return bool(harmless.all())
