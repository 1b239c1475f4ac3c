"""Find a graph's weighted layers, and see each one's weight as [groups, K, N]."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import (
    Editor,
    aliases,
    constant,
    inherit,
    is_constant,
    name_of,
    other_input,
    producer,
    rank,
    sole_reader,
)
from quantcli.graph.operators import LayerKind, op_name, operator_of
from quantcli.graph.storage import (
    FileTensor,
    read_columns,
    read_rows,
    row_chunks,
    scaled_matrix,
    transposed_matrix,
)

# A smaller constant under a Gather is a list of settings, not an embedding.
_MIN_TABLE_SIZE = 256
_MIN_TABLE_WIDTH = 8
_MIN_HIDDEN_SIZE = 64  # a narrower LSTM is faster in float
_MIN_BLOCK = 16
_PIECE_VALUES = 1 << 23
_ABSMAX = "quantcli.absmax"
_SOURCE_NAME = "quantcli.source_name"


@dataclass(frozen=True, eq=False)
class Layer:
    """One weight of one node. A convolution's K runs over kernel positions, then channels."""

    key: str  # the node's name, with the input's number after its first weight
    node: ir.Node
    kind: LayerKind
    slot: int  # the input that takes the weight
    weight: ir.Value  # the initializer, which may lie behind a Transpose
    axis: int  # the initializer's axis of output channels

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def aliases(self) -> frozenset[str]:
        return aliases(self.node) | aliases(self.weight)

    @property
    def source_weight(self) -> str:
        """The weight's name in the source model, before any pass rewrote it."""
        return self.weight.meta.get(_SOURCE_NAME, name_of(self.weight))

    @property
    def tensor(self) -> ir.TensorProtocol:
        assert self.weight.const_value is not None
        return self.weight.const_value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape.numpy())

    @property
    def absmax(self) -> float:
        """The weight's largest magnitude; not finite if any value is not."""
        if _ABSMAX not in self.weight.meta:
            ends = [(chunk.max(), -chunk.min()) for chunk in row_chunks(self.tensor)]
            self.weight.meta[_ABSMAX] = float(np.max(ends))
        return self.weight.meta[_ABSMAX]

    @property
    def transposed(self) -> bool:
        return self.node.inputs[self.slot] is not self.weight

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1) if self.kind == "conv" else 1

    @property
    def outputs(self) -> int:
        if self.kind == "experts":  # each expert's follow those of the one before
            return self.shape[0] * self.shape[1]
        return self.shape[self.axis]

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape) // self.outputs

    @property
    def input_channels(self) -> int:
        if self.convolves:
            return self.shape[self._input_axis] * self.groups
        return self.fan_in

    @property
    def depthwise(self) -> bool:
        return self.kind == "conv" and self.shape[1] == 1 and self.groups == self.outputs > 1

    @property
    def computes(self) -> bool:
        """Whether it multiplies rows of its input by its matrix, on an integer kernel anywhere."""
        return self.kind in ("conv", "linear")

    @property
    def convolves(self) -> bool:
        return self.kind in ("conv", "deconv")

    @property
    def has_bias_input(self) -> bool:
        """False for a MatMul, whose bias is an Add and whose input may have any rank."""
        return operator_of(self.node).bias is not None

    @property
    def channel_axis(self) -> int:
        """Where its input and output keep their channels."""
        return 1 if self.convolves else -1

    @property
    def input(self) -> ir.Value | None:
        """The float activation that the weight multiplies."""
        floats = (v for v in self.node.inputs if v is not None and self.kind != "table")
        weight = self.node.inputs[self.slot]
        first = next((v for v in floats if v is not weight and not is_constant(v)), None)
        return first if first is not None and may_be_float(first) else None

    @property
    def bias_use(self) -> tuple[ir.Node, int] | None:
        """The input that takes a constant for each output channel: its own, or an Add's."""
        if not (self.computes or self.convolves):
            return None
        if self.has_bias_input:
            own = self.node.inputs[2] if len(self.node.inputs) > 2 else None
            return (self.node, 2) if self._is_bias(own) else None
        add = sole_reader(self.node.outputs[0])
        if add is None or op_name(add) != "Add":
            return None
        bias = other_input(add, self.node.outputs[0])
        return (add, add.inputs.index(bias)) if self._is_bias(bias) else None

    @property
    def takes_bias(self) -> bool:
        """Whether its bias can change, or be added, with no further node."""
        free = self.has_bias_input and not any(self.node.inputs[2:])
        return self.bias_use is not None or (self.kind != "stored" and free)

    @property
    def output(self) -> ir.Value:
        """Its result, bias included."""
        return (self.bias_use or (self.node,))[0].outputs[0]

    def bias(self) -> Array | None:
        use = self.bias_use
        return constant(use[0].inputs[use[1]]) if use else None

    def matrix(self) -> Array:
        return self.as_matrix(self.tensor.numpy())

    def matrix_pieces(self) -> Iterator[tuple[slice, Array]]:
        """The matrix, a bounded run of output channels at a time."""
        if self.kind == "experts":
            experts, outputs, _ = self.shape
            for expert in range(experts):
                run = slice(expert * outputs, (expert + 1) * outputs)
                yield run, read_rows(self.tensor, expert, 1).transpose(0, 2, 1)
            return
        if len(self.shape) > 2:
            yield slice(None), self.matrix()
            return
        width = max(1, _PIECE_VALUES // self.fan_in)
        for start in range(0, self.outputs, width):
            run = slice(start, start + width)
            if self.axis:
                yield run, read_columns(self.tensor, start, width)[None]
            else:
                yield run, read_rows(self.tensor, start, width).T[None]

    def thinned(self, count: int) -> tuple[slice, Array]:
        """About `count` evenly spaced output channels of each group, and their matrix."""
        step = max(1, self.outputs // self.groups // count)
        pieces = [
            piece[..., -(run.start or 0) % step :: step].copy()
            for run, piece in self.matrix_pieces()
        ]
        return slice(None, None, step), np.concatenate(pieces, 2)

    def as_matrix(self, weight: Array) -> Array:
        if self.convolves:
            rows = np.moveaxis(weight, self._input_axis, -1)
        elif self.kind == "experts":
            rows = weight.reshape(self.outputs, -1)
        else:
            rows = np.moveaxis(weight, self.axis, 0)
        return rows.reshape(self.groups, len(rows) // self.groups, -1).transpose(0, 2, 1)

    def from_matrix(self, matrix: Array) -> Array:
        rows = matrix.transpose(0, 2, 1)
        shape = self.shape
        if self.convolves:
            return np.moveaxis(rows.reshape(self.outputs, *shape[2:], -1), -1, self._input_axis)
        if self.kind == "experts":
            return rows.reshape(shape)
        rest = shape[: self.axis] + shape[self.axis + 1 :]
        return np.moveaxis(rows.reshape(self.outputs, *rest), 0, self.axis)

    def per_input(self, values: Array) -> Array:
        """One value for each input channel, as [groups, K]."""
        grouped = values.reshape(self.groups, -1)
        return np.tile(grouped, (1, self.fan_in // grouped.shape[1]))

    def with_matrix(self, editor: Editor, matrix: Array, suffix: str) -> "Layer":
        """Give the node a changed weight of its own."""
        array = self.from_matrix(matrix.astype(np.float32, copy=False))
        axis = self.axis
        if self.transposed:
            array = array.T
            axis = 1 - axis
        return self._with_weight(editor, array, axis, suffix)

    def with_scales(self, editor: Editor, inputs: Array, outputs: Array, suffix: str) -> "Layer":
        """Multiply the weights of each input channel, and divide those of each output channel."""
        tensor = self.tensor
        if len(self.shape) > 2 or not isinstance(tensor, FileTensor):
            matrix = self.matrix() * self.per_input(inputs)[..., None]
            return self.with_matrix(editor, matrix / outputs.reshape(self.groups, 1, -1), suffix)
        axis = self.axis
        if self.transposed:
            tensor = transposed_matrix(tensor)
            axis = 1 - axis
        scaled = scaled_matrix(
            tensor, np.expand_dims(inputs, axis), np.expand_dims(outputs, 1 - axis)
        )
        return self._with_weight(editor, scaled, axis, suffix)

    def _with_weight(
        self, editor: Editor, content: Array | ir.TensorProtocol, axis: int, suffix: str
    ) -> "Layer":
        weight = editor.set_input(self.node, self.slot, content, suffix)
        inherit(weight, self.weight)
        weight.meta[_SOURCE_NAME] = self.source_weight
        return Layer(self.key, self.node, self.kind, self.slot, weight, axis)

    def set_bias(self, editor: Editor, bias: Array, suffix: str) -> None:
        editor.set_input(*(self.bias_use or (self.node, 2)), bias.astype(np.float32), suffix)

    @property
    def _input_axis(self) -> int:
        """Of a convolution's weight."""
        return 1 - self.axis

    def _is_bias(self, value: ir.Value | None) -> bool:
        tensor = value.const_value if value is not None else None
        return tensor is not None and tuple(tensor.shape.numpy()) == (self.outputs,)


def may_be_float(value: ir.Value) -> bool:
    """True for float tensors, and for those whose type nothing could infer."""
    floats = ir.DataType.FLOAT, ir.DataType.FLOAT16
    return value.type is None or (isinstance(value.type, ir.TensorType) and value.dtype in floats)


def is_large_table(rows: int, width: int) -> bool:
    return rows * width >= _MIN_TABLE_SIZE and width >= _MIN_TABLE_WIDTH


def find_layers(model: ir.Model) -> list[Layer]:
    return [layer for node in model.graph.all_nodes() for layer in layers_of(node)]


def shared_weights(layers: list[Layer]) -> set[ir.Value]:
    return {weight for weight, users in Counter(x.weight for x in layers).items() if users > 1}


def layer_of(node: ir.Node | None) -> Layer | None:
    """The node's layer, if it is a convolution or a linear layer."""
    return next((layer for layer in layers_of(node) if layer.computes), None) if node else None


def layers_of(node: ir.Node) -> Iterator[Layer]:
    operator = operator_of(node)
    found = 0
    for slot in operator.weights:
        read = node.inputs[slot] if slot < len(node.inputs) else None
        weight = _behind_transpose(read)
        tensor = weight.const_value if weight is not None else None
        if weight is None or tensor is None or not tensor.dtype.is_floating_point():
            continue
        shape = tuple(tensor.shape.numpy())
        role = _role_of(node, slot, shape if weight is read else shape[::-1])
        if role and tensor.size:
            kind, axis = role
            if tensor.dtype != ir.DataType.FLOAT or (kind != "table" and _lacks_kernel(node)):
                kind = "stored"
            key = f"{name_of(node)}:{slot}" if found else name_of(node)
            found += 1
            yield Layer(key, node, kind, slot, weight, axis if weight is read else 1 - axis)


def _lacks_kernel(node: ir.Node) -> bool:
    """Integer kernels need a computed input and, for a convolution, a constant bias."""
    kind = operator_of(node).layer
    if kind == "experts":
        return not _has_whole_blocks(node)
    biases = node.inputs[2:] if kind in ("conv", "deconv") else ()
    if any(bias is not None and not is_constant(bias) for bias in biases):
        return True
    if (kind == "deconv" and not _is_plain_deconv(node)) or (kind == "lstm" and not _is_wide(node)):
        return True
    return is_constant(_behind_transpose(node.inputs[0]))


def _has_whole_blocks(mixture: ir.Node) -> bool:
    """The kernel takes all the experts' weights, in blocks with no padding."""
    weights = [value for value in mixture.inputs[2::2] if value is not None]
    shapes = [w.const_value.shape.numpy() for w in weights if w.const_value is not None]
    whole = all(len(shape) == 3 and shape[-1] % _MIN_BLOCK == 0 for shape in shapes)
    return whole and len(shapes) == len(weights)


def _is_plain_deconv(node: ir.Node) -> bool:
    settings = node.attributes
    weight = node.inputs[1]
    dense = settings.get_int("group", 1) == 1 and set(settings.get_ints("dilations", [1])) == {1}
    padded_as_told = settings.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    flat = weight is not None and rank(weight) in (3, 4)
    return dense and padded_as_told and flat and "output_shape" not in settings


def _is_wide(lstm: ir.Node) -> bool:
    """The kernel takes both weights as integers, with time on the first axis."""
    settings = lstm.attributes
    fits = all(map(is_constant, lstm.inputs[1:3])) and not settings.get_int("layout", 0)
    return fits and settings.get_int("hidden_size", 0) >= _MIN_HIDDEN_SIZE


def _behind_transpose(value: ir.Value | None) -> ir.Value | None:
    transpose = producer(value, "Transpose")
    if transpose is None or tuple(transpose.attributes.get_ints("perm", (1, 0))) != (1, 0):
        return value
    source = transpose.inputs[0]
    tensor = source.const_value if source is not None else None
    return source if tensor is not None and len(tensor.shape) == 2 else value


def _role_of(node: ir.Node, slot: int, shape: tuple[int, ...]) -> tuple[LayerKind, int] | None:
    """The kind of layer, and the axis of output channels in the weight as the node reads it."""
    kind = operator_of(node).layer
    if kind is None or len(shape) < 2:
        return None
    if kind == "table":
        embeds = len(shape) == 2 and node.attributes.get_int("axis", 0) == 0
        return (kind, 0) if embeds and is_large_table(*shape) else None
    if kind == "conv":
        return kind, 0
    if kind == "linear" and slot == 0:
        return "stored", len(shape) - 2
    if kind == "linear" and len(shape) == 2:
        return kind, 0 if node.attributes.get_int("transB", 0) else 1
    return "stored" if kind == "linear" else kind, operator_of(node).weight_axis % len(shape)
