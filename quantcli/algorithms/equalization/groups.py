"""Find the tensors that must be rescaled together, and the weights that can make up for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from quantcli.graph.attention import is_cached_attention
from quantcli.graph.edit import is_constant, name_of, producer
from quantcli.graph.flow import clamp_bounds, keeps_channels
from quantcli.graph.layers import Layer
from quantcli.graph.operators import Trait, data_inputs, has, op_name, operator_of
from quantcli.numerics.affine import Range

_HEADS_FIRST = (0, 2, 1, 3)
# From the joined heads back to the values: each node, and the input to follow.
_PATH = (("Reshape", 0), ("Transpose", 0), ("MatMul", 1), ("Transpose", 0), ("Reshape", 0))


@dataclass
class Group:
    """Each of `values` gets its channels divided by the same numbers."""

    values: list[ir.Value] = field(default_factory=list)
    passed: list[ir.Value] = field(default_factory=list)  # the same channels, laid out otherwise
    readers: list[Layer] = field(default_factory=list)  # they multiply their weights back
    writers: list[Layer] = field(default_factory=list)  # they divide their weights and biases
    constants: list[tuple[ir.Node, int]] = field(default_factory=list)  # they are divided too
    clamps: dict[str, Range] = field(default_factory=dict)  # a Clip's output, and its bounds
    needs_node: bool = False  # nothing can absorb the division, so a new Mul does it

    @property
    def follows_cached_attention(self) -> bool:
        """Its values could absorb the division, but a cache must hold what the source's does."""
        return is_cached_attention(self.values[0].producer())


def find_groups(layers: list[Layer]) -> Iterator[Group]:
    """`layers` are those whose weights may change."""
    index = _Index(layers)
    done: set[ir.Value] = set()
    for layer in layers:
        value = layer.input
        if value is None or value in done or not layer.computes:
            continue
        group = _GroupFinder(index, layer).group()
        if group is None:
            readers = (index.by_node.get(node) for node in value.consumers())
            alike = [x for x in readers if x and x.input is value and _same_channels(x, layer)]
            group = Group([value], readers=alike, needs_node=True)
        done.update(group.values)
        yield group


def gain_slots(node: ir.Node, channel_axis: int) -> tuple[int, ...]:
    """The inputs with which a normalization scales and shifts the channels on that axis."""
    operator = operator_of(node)
    if operator.gain_axis == channel_axis:
        return 1, 2
    return operator.fused_gains if channel_axis == -1 else ()


def _same_channels(layer: Layer, other: Layer) -> bool:
    return (layer.kind, layer.input_channels) == (other.kind, other.input_channels)


class _Index:
    def __init__(self, layers: list[Layer]) -> None:
        self.by_node = {layer.node: layer for layer in layers if layer.computes}
        self.by_output = {layer.output: layer for layer in self.by_node.values()}


class _GroupFinder:
    """Spreads from a layer's input through every node that a rescaling passes through."""

    def __init__(self, index: _Index, start: Layer) -> None:
        self._index = index
        self._start = start
        self._group = Group()
        self._products: dict[ir.Node, None] = {}
        self._members: set[ir.Value] = set()
        self._splits: set[ir.Node | None] = set()  # they split attention's values into heads

    def group(self) -> Group | None:
        self._add(self._start.input)
        for value in self._group.values:  # grows as it goes
            if value.is_graph_output() or not self._absorb(value):
                return None
            if not all(self._pass_on(value, *use) for use in value.uses()):
                return None
        return self._group if all(map(self._settle, self._products)) else None

    def _add(self, value: ir.Value | None) -> None:
        if value is not None and value not in self._members:
            self._members.add(value)
            self._group.values.append(value)

    def _absorb(self, value: ir.Value) -> bool:
        """Have whatever makes `value` do the dividing, or leave that to its inputs."""
        node = value.producer()
        group = self._group
        start = self._start
        if layer := self._index.by_output.get(value):
            group.writers.append(layer)
            bias_is_computed = any(layer.node.inputs[2:]) and layer.bias_use is None
            same_channels = layer.kind == start.kind and layer.outputs == start.input_channels
            return same_channels and not bias_is_computed
        if start.kind == "linear" and (path := _path_to_values(value)):
            group.passed += path[:-1]
            self._add(path[-1])
            self._splits.add(path[-2].producer())
            return True
        if node is None or value is not node.outputs[0]:
            return False
        if slots := gain_slots(node, start.channel_axis):
            gains = [(i, v) for i, v in enumerate(node.inputs) if i in slots and v is not None]
            group.constants += [(node, i) for i, _ in gains]
            return all(is_constant(v) and v.shape == [start.input_channels] for _, v in gains)
        if not keeps_channels(node, start.channel_axis):
            return False
        if has(node, Trait.GATES):
            self._products[node] = None
            inputs = data_inputs(node)
            if not any(is_constant(v) or v in self._members for v in inputs):
                self._add(max(inputs, key=self._absorbs_scaling))
            return True
        if op_name(node) == "Clip":
            if (bounds := clamp_bounds(node)) is None:
                return False
            group.clamps[name_of(value)] = bounds
        for index, operand in enumerate(data_inputs(node)):
            if is_constant(operand):
                group.constants.append((node, index))
            else:
                self._add(operand)
        return operator_of(node).homogeneous

    def _pass_on(self, value: ir.Value, node: ir.Node, index: int) -> bool:
        if layer := self._index.by_node.get(node):
            self._group.readers.append(layer)
            return index == 0 and _same_channels(layer, self._start)
        if has(node, Trait.READS_SHAPE) or node in self._splits:
            return True
        self._add(node.outputs[0])
        passes = operator_of(node).homogeneous or has(node, Trait.GATES)
        return passes and index < len(data_inputs(node))

    def _absorbs_scaling(self, value: ir.Value) -> int:
        """Which factor of a product is likelier to take the division."""
        if value in self._index.by_output:
            return 2
        maker = value.producer()
        return 1 if maker and operator_of(maker).homogeneous else 0

    def _settle(self, product: ir.Node) -> bool:
        """Exactly one factor of a product must be divided."""
        divided = sum(value in self._members for value in product.inputs)
        if not divided:
            self._group.constants.append((product, int(is_constant(product.inputs[1]))))
        return divided <= 1


def _path_to_values(result: ir.Value) -> list[ir.Value] | None:
    """The tensors from attention's `result` back to its values, if nothing else reads them.

    Attention mixes positions but not channels, so a rescaling of its values passes through it.
    """
    path = [result]
    for op, index in _PATH:
        node = producer(path[-1], op)
        source = node.inputs[index] if node is not None else None
        if node is None or source is None:
            return None
        if op == "Transpose" and tuple(node.attributes.get_ints("perm", ())) != _HEADS_FIRST:
            return None
        readers = [reader for reader in path[-1].consumers() if not has(reader, Trait.READS_SHAPE)]
        if len(path) > 1 and (len(readers) > 1 or path[-1].is_graph_output()):
            return None
        path.append(source)
    return path[1:]
