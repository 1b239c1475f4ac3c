"""Which nodes can work on packed rows, and whether the model's outputs allow it."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from quantcli.emission.packing.positions import (
    BY_TOKEN,
    ELEMENTWISE,
    LINEAR,
    NORMS,
    RESHAPES,
    Tracker,
)
from quantcli.emission.packing.probes import (
    Sizes,
    TokenInputs,
    Unproved,
    decided_by_mask,
    run_probes,
)
from quantcli.graph.edit import is_constant, name_of
from quantcli.graph.operators import Trait, has, op_name
from quantcli.graph.walk import flood
from quantcli.runtimes.ort import OnnxRuntime

_ROUNDINGS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear"})
_LAYERS = LINEAR | {"MatMul"}
# Their further inputs are weights or settings, and have no positions.
_ONE_OPERAND = NORMS | LINEAR | RESHAPES | _ROUNDINGS | {"DequantizeLinear", "Gather", "Slice"}
_ONE_OPERAND |= {"ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum", "Softmax", "Split", "MatMul"}


@dataclass(frozen=True)
class RowShape:
    """Of a tensor with a row for each token: [batch, length, *tail] or [batch * length, *tail]."""

    tail: Sizes
    is_flat: bool

    @property
    def packed(self) -> Sizes:
        return (-1, *self.tail) if self.is_flat else (-1, 1, *self.tail)


class Region:
    def __init__(self, model: ir.Model, inputs: TokenInputs, runtime: OnnxRuntime) -> None:
        self.probes = run_probes(model, inputs, runtime)
        self.tracker = Tracker(self.probes, decided_by_mask(model, inputs.mask))
        self.positions = self.tracker.positions
        embedded = _embedded(inputs.ids)
        candidates = set()
        for node in model.graph:
            self._follow(node, embedded)
            if self._works_by_row(node):
                candidates.add(node)
        for value in self.positions:
            if any(reader.graph is not model.graph for reader in value.consumers()):
                raise Unproved(f"a subgraph reads {name_of(value)!r}")
        # Far from any layer, the copying would cost more than it saves.
        layers = [node for node in candidates if op_name(node) in _LAYERS]
        self.nodes = flood(layers, _neighbours, candidates.__contains__)
        if not self.nodes:
            raise Unproved("no linear layer reads its tokens one by one")
        self.padded_outputs = [
            name_of(value)
            for value in model.graph.outputs
            if value in self.positions
            and self.positions[value].zeros != self.positions[value].tokens
        ]

    def row_shape(self, value: ir.Value, is_flat: bool) -> RowShape | None:
        """By its sizes in every probe."""
        tails = set()
        for probe in self.probes:
            leading = (probe.real.size,) if is_flat else probe.real.shape
            shape = probe.shapes.get(value, ())
            if shape[: len(leading)] != leading:
                return None
            tails.add(shape[len(leading) :])
        return RowShape(tails.pop(), is_flat) if len(tails) == 1 else None

    def rows_of(self, value: ir.Value) -> RowShape | None:
        """For a marked tensor whose samples and tokens come first."""
        found = self.positions.get(value)
        if found is None or found.batch != -self.tracker.rank(value):
            return None
        if found.tokens not in ({found.batch}, {found.batch + 1}):
            return None
        return self.row_shape(value, is_flat=found.batch in found.tokens)

    def operands(self, node: ir.Node) -> Iterator[tuple[int, ir.Value, RowShape | None]]:
        """The inputs that differ from token to token, with their shapes if they can be packed."""
        result = self.rows_of(node.outputs[0])
        assert result is not None
        for index, value in enumerate(node.inputs):
            if value is None:
                continue
            if value in self.positions:
                yield index, value, self.rows_of(value)
            elif index == 0 and op_name(node) in _ONE_OPERAND:
                yield index, value, self.row_shape(value, result.is_flat)
            elif op_name(node) not in _ONE_OPERAND and self._varies(value, len(result.tail)):
                same_rank = self.tracker.rank(value) == self.tracker.rank(node.outputs[0])
                yield index, value, self.row_shape(value, result.is_flat) if same_rank else None

    def _varies(self, value: ir.Value, tail_rank: int) -> bool:
        shapes = (probe.shapes[value] for probe in self.probes)
        return any(
            size != 1 for shape in shapes for size in shape[: max(len(shape) - tail_rank, 0)]
        )

    def _follow(self, node: ir.Node, embedded: set[ir.Value]) -> None:
        """Packing starts at each norm or layer that reads the embeddings."""
        source = node.inputs[0] if node.inputs else None
        starts = op_name(node) in NORMS | _LAYERS | _ROUNDINGS and source not in self.positions
        if starts and source is not None and source in embedded:
            shape = self.row_shape(source, is_flat=False)
            if shape is not None and len(shape.tail) == 1:
                # Its other readers get the tensor as it is, so it is marked for this node alone.
                self.positions[source] = BY_TOKEN
                self.tracker.follow(node)
                del self.positions[source]
                return
        self.tracker.follow(node)

    def _works_by_row(self, node: ir.Node) -> bool:
        op = op_name(node)
        result = node.outputs[0]
        if op not in ELEMENTWISE | _ONE_OPERAND or self.rows_of(result) is None:
            return False
        if self.positions[result].zeros:
            return False  # unpacking would put copies in the place of those zeros
        if op in _LAYERS | NORMS and not self._has_plain_weights(node):
            return False
        if any(self.rows_of(value) is None for value in node.outputs if value in self.positions):
            return False
        return all(shape is not None for _, _, shape in self.operands(node))

    def _has_plain_weights(self, node: ir.Node) -> bool:
        """The same for every token: a weight, and vectors with one number for each channel."""
        for index, value in enumerate(node.inputs[1:], start=1):
            if value is None:
                continue
            is_weight = index == 1 and op_name(node) in _LAYERS
            if value in self.positions:
                return False
            if is_weight and node.op_type == "MatMul" and self.tracker.rank(value) != 2:
                return False
            if not is_weight and node.op_type != "MatMulNBits" and self._varies(value, 1):
                return False
        return True


def _neighbours(node: ir.Node) -> list[ir.Node]:
    return [*node.predecessors(), *node.successors()]


def _embedded(ids: ir.Value) -> set[ir.Value]:
    """The rows looked up for the ids, and what follows from them with the same positions.

    A probe's shapes alone would not show that: a long sequence might be cut short.
    """

    def results(value: ir.Value) -> Iterator[ir.Value]:
        for node, index in value.uses():
            looks_up = op_name(node) == "Gather" and index == 1 and is_constant(node.inputs[0])
            if looks_up or op_name(node) in ELEMENTWISE | RESHAPES or has(node, Trait.QDQ):
                yield node.outputs[0]

    return flood([ids, *_shaped_like(ids)], results, lambda _: True)


def _shaped_like(ids: ir.Value) -> Iterator[ir.Value]:
    """The Reshapes to the ids' shape and more axes, with which a table in blocks ends."""
    shapes = (node for node in ids.consumers() if op_name(node) == "Shape" and not node.attributes)
    for concat, place in (use for node in shapes for use in node.outputs[0].uses()):
        if op_name(concat) == "Concat" and place == 0:
            readers = concat.outputs[0].consumers()
            yield from (node.outputs[0] for node in readers if op_name(node) == "Reshape")
