"""Learn which values an input may hold from the operators that consume it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from quantcli.graph.edit import producer
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.protos import from_proto, to_proto

Size: TypeAlias = int | str  # a number, or a symbol whose value each batch sets


@dataclass
class Demands:
    """Everything that an input's consumers ask of it."""

    at_least: list[int] = field(default_factory=list)
    below: list[tuple[Size, int]] = field(default_factory=list)  # value < size + offset
    sums_to: Size | None = None
    positive: bool = False
    mask: bool = False
    sizes: dict[int, int] = field(default_factory=dict)  # axis: the size that a weight expects


def annotated_copy(model: ir.Model) -> ir.Model:
    """A sorted copy with functions inlined and shapes inferred. No weight is read."""
    copy = from_proto(*to_proto(model))
    for value in copy.graph.inputs:
        if value.shape is not None:
            value.shape = ir.Shape(
                [_size(dim) or unnamed(value.name or "", i) for i, dim in enumerate(value.shape)]
            )
    # A graph that these steps reject may still run, and is then read as it stands.
    with suppress(ValueError, ir.passes.PassError, onnx.shape_inference.InferenceError):
        copy.graph.sort()
        if copy.functions:
            InlinePass()(copy)
        proto, tensors = to_proto(copy)
        return from_proto(onnx.shape_inference.infer_shapes(proto, data_prop=True), tensors)
    return copy


def unnamed(input_name: str, axis: int) -> str:
    """The symbol of a dimension that has none."""
    return f"{input_name}[{axis}]"


def demands_on(source: ir.Value) -> Demands:
    """Follow the values through operators that only move or shift them, to each real use."""
    demands = Demands(sizes=dict(_weight_sizes(source)))
    pending = [(source, 0)]
    seen = {source}
    while pending:
        value, shift = pending.pop()
        for node, index in value.uses():
            if rule := _RULES.get((node.op_type, index)):
                rule(demands, node, shift)
            for output, added in _carried(node, index):
                if output not in seen:
                    seen.add(output)
                    pending.append((output, shift + added))
    return demands


def position_limit(model: ir.Model) -> int | None:
    """The longest sequence that the tables of positions in an annotated model allow."""
    limits = []
    for node in model.graph.all_nodes():
        if node.op_type == "Range" and _comes_from_shape(node.inputs[1]):
            below = demands_on(node.outputs[0]).below
            limits += [size + offset for size, offset in below if isinstance(size, int)]
        elif node.op_type == "Slice" and len(node.inputs) > 3 and _constant(node.inputs[0]):
            axis = _scalar(node.inputs[3])
            if axis is not None and _comes_from_shape(node.inputs[2]):
                size = _dimension(node.inputs[0], axis)
                limits += [size] if isinstance(size, int) else []
    return min((limit for limit in limits if limit >= _FEWEST_POSITIONS), default=None)


_FEWEST_POSITIONS = 16  # a shorter table is indexed by something else, such as a head

_Rule: TypeAlias = Callable[[Demands, ir.Node, int], None]


def _indexes(operand: int, axis: int | None = None) -> _Rule:
    def rule(demands: Demands, node: ir.Node, shift: int) -> None:
        along = node.attributes.get_int("axis", 0) if axis is None else axis
        if size := _dimension(_input(node, operand), along):
            demands.below.append((size, -shift))
        demands.at_least.append(-shift)

    return rule


def _indexes_several_axes(demands: Demands, node: ir.Node, shift: int) -> None:
    first = node.attributes.get_int("batch_dims", 0)
    depth = _dimension(node.inputs[1], -1)
    for axis in range(depth if isinstance(depth, int) else 1):
        _indexes(0, first + axis)(demands, node, shift)


def _counts_along(attribute: str, default: int) -> _Rule:
    def rule(demands: Demands, node: ir.Node, shift: int) -> None:
        if size := _dimension(node.inputs[0], node.attributes.get_int(attribute, default)):
            demands.below.append((size, 1 - shift))
        demands.at_least.append(1 - shift)

    return rule


def _splits(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.sums_to = _dimension(node.inputs[0], node.attributes.get_int("axis", 0))
    if node.op_type == "Split":
        demands.sizes[0] = len(node.outputs)


def _one_hot(demands: Demands, node: ir.Node, shift: int) -> None:
    if depth := _scalar(node.inputs[1]):
        demands.below.append((depth, -shift))


def _positive(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.positive = True
    demands.at_least.append(1 - shift)


def _broadcasts(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.at_least.append(1 - shift)
    demands.below.append((2, -shift))  # only 1 broadcasts with any size


def _mask(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.mask = True


def _mask_if_boolean(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.mask |= node.attributes.get_int("to") == ir.DataType.BOOL


def _mask_if_inverted(demands: Demands, node: ir.Node, shift: int) -> None:
    demands.mask |= _scalar(node.inputs[0]) == 1  # 1 - mask


_RULES: dict[tuple[str, int], _Rule] = {  # (operator, input index)
    ("Gather", 1): _indexes(0),
    ("GatherElements", 1): _indexes(0),
    ("GatherBlockQuantized", 1): _indexes(0, 0),
    ("ScatterElements", 1): _indexes(0),
    ("GatherND", 1): _indexes_several_axes,
    ("ScatterND", 1): _indexes_several_axes,
    ("ArrayFeatureExtractor", 1): _indexes(0, -1),
    ("EmbedLayerNormalization", 0): _indexes(2, 0),
    ("EmbedLayerNormalization", 1): _indexes(3, 0),
    ("EmbedLayerNormalization", 8): _indexes(4, 0),
    ("EmbedLayerNormalization", 7): _mask,
    ("RotaryEmbedding", 1): _indexes(2, 0),  # com.microsoft
    ("RotaryEmbedding", 3): _indexes(1, 0),  # ai.onnx
    ("RoiAlign", 2): _indexes(0, 0),
    ("NegativeLogLikelihoodLoss", 1): _indexes(0, 1),
    ("SoftmaxCrossEntropyLoss", 1): _indexes(0, 1),
    ("OneHot", 0): _one_hot,
    ("Split", 1): _splits,
    ("SplitToSequence", 1): _splits,
    ("LSTM", 4): _counts_along("layout", 0),
    ("GRU", 4): _counts_along("layout", 0),
    ("RNN", 4): _counts_along("layout", 0),
    ("ReverseSequence", 1): _counts_along("time_axis", 0),
    ("TopK", 1): _counts_along("axis", -1),
    ("Expand", 1): _broadcasts,
    ("Attention", 3): _mask,
    ("Cast", 0): _mask_if_boolean,
    ("Sub", 1): _mask_if_inverted,
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("Log", 0), ("Sqrt", 0), ("Loop", 0)], _positive),
    **dict.fromkeys([("Reciprocal", 0), ("Tile", 1), ("Range", 1), ("Range", 2)], _positive),
    **dict.fromkeys([("ConstantOfShape", 0), ("Resize", 2), ("Resize", 3)], _positive),
}


def _carried(node: ir.Node, index: int) -> Iterator[tuple[ir.Value, int]]:
    """Where an input's values go next, and the constant that is added on the way."""
    op = node.op_type
    if (
        (has(node, Trait.KEEPS_VALUES) and index == 0)
        or op == "Concat"
        or (op == "Where" and index)
    ):
        yield from ((output, 0) for output in node.outputs)
    elif op == "Add" or (op == "Sub" and index == 0):
        added = _scalar(node.inputs[1 - index])
        if added is not None:
            yield node.outputs[0], added if op == "Add" else -added
    elif op == "Scan" or (op == "Loop" and index >= 2):
        body = node.attributes.get_graph("body")
        if body is not None and index < len(body.inputs):
            yield body.inputs[index], 0


def _weight_sizes(value: ir.Value) -> Iterator[tuple[int, int]]:
    for node, index in value.uses():
        weight = _input(node, 1) if index == 0 else None
        if operator_of(node).layer == "conv" and isinstance(size := _dimension(weight, 1), int):
            yield 1, size * node.attributes.get_int("group", 1)
        elif operator_of(node).layer == "linear" and not node.attributes.get_int("transA", 0):
            size = _dimension(weight, node.attributes.get_int("transB", 0) - 2)
            if isinstance(size, int):
                yield -1, size


def _comes_from_shape(value: ir.Value | None, hops: int = 6) -> bool:
    node = value.producer() if value is not None and hops else None
    return node is not None and (
        has(node, Trait.READS_SHAPE) or any(_comes_from_shape(v, hops - 1) for v in node.inputs)
    )


def _input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def _constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    return None if value is None else ir.convenience.get_const_tensor(value)


def _scalar(value: ir.Value | None) -> int | None:
    tensor = _constant(value)
    if tensor is None or tensor.size != 1:
        return None
    number = tensor.numpy().item()
    return int(number) if isinstance(number, int | float) and number % 1 == 0 else None


def _dimension(value: ir.Value | None, axis: int) -> Size | None:
    transpose = producer(value, "Transpose")
    matrix = _constant(transpose.inputs[0]) if transpose else None
    if transpose and matrix is not None and len(matrix.shape) == 2 and -2 <= axis < 2:
        return _size(matrix.shape[transpose.attributes.get_ints("perm", (1, 0))[axis]])
    tensor = _constant(value)
    shaped = value if tensor is None else tensor
    shape = None if shaped is None else shaped.shape
    return _size(shape[axis]) if shape is not None and -len(shape) <= axis < len(shape) else None


def _size(dim: int | ir.SymbolicDimProtocol) -> Size | None:
    if not isinstance(dim, int):
        return dim.value
    return dim if dim >= 0 else None
