"""List any model's weighted layers and how each is quantized, whichever tool wrote it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from quantcli.graph.edit import fixed_values, name_of, producer
from quantcli.graph.layers import is_large_table
from quantcli.graph.operators import Trait, has, operator_named, operator_of
from quantcli.graph.prepare.loops import hoist_loop_constants
from quantcli.graph.walk import flood
from quantcli.report_types import LayerInfo
from quantcli.runtimes import Kernels

# The inputs that hold weights, in the integer kernels that have more than one.
_SEVERAL_PACKED = {"DynamicQuantizeLSTM": (1, 2), "QMoE": (2, 5, 8)}


@dataclass(frozen=True)
class Weight:
    tensor: ir.TensorProtocol
    path: tuple[ir.Value, ...]  # from the stored tensor to the layer's input

    def passes(self, op: str) -> ir.Node | None:
        nodes = (value.producer() for value in self.path)
        return next((node for node in nodes if node is not None and node.op_type == op), None)


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The data of an initializer or a Constant."""
    node = value.producer()
    if node is None or node.op_type != "Constant":
        return value.const_value
    attribute = node.attributes.get("value")
    return None if attribute is None or attribute.is_ref() else attribute.as_tensor()


def trace_weight(value: ir.Value | None) -> Weight | None:
    """Follow a tensor back through its decoding; None if it depends on the model's inputs."""
    path: list[ir.Value] = []
    while value is not None and value not in path:
        path.insert(0, value)
        if (tensor := stored_tensor(value)) is not None:
            return Weight(tensor, tuple(path))
        node = value.producer()
        if node is None or not node.inputs or not (has(node, Trait.DECODES) or _rescales(node)):
            break
        value = node.inputs[0]
    return None


def weight_count(node: ir.Node, tensor: ir.TensorProtocol) -> int:
    if node.op_type == "MatMulNBits":
        return node.attributes.get_int("K", 0) * node.attributes.get_int("N", 0)
    if node.op_type == "QMoE":
        return tensor.size * 8 // node.attributes.get_int("expert_weight_bits", 4)
    return tensor.size


def describe_layers(model: ir.Model, kernels: Kernels | None) -> list[LayerInfo]:
    """One for each weight of each node, as `quantize` counts them."""
    layers = []
    for node, weight in _weighted_nodes(_unfolded(model)):
        precision, reason = _precision(node, weight)
        data = node.inputs[1 if node.inputs[0] is weight.path[-1] else 0]
        weight_names = map(name_of, weight.path)
        output_names = map(name_of, node.outputs)
        layer = LayerInfo(
            name=node.name or name_of(node.outputs[0]),
            op=node.op_type,
            precision=precision,
            reason=reason,
            weight=name_of(weight.path[0]),
            parameters=weight_count(node, weight.tensor),
            input=None if data is None else data.name,
        )
        if kernels and (kernel := kernels.of(name_of(node), weight_names, output_names)):
            layer["kernel"] = kernel
            layer["integer_kernel"] = kernels.is_integer(kernel)
        layers.append(layer)
    return layers


def _unfolded(model: ir.Model) -> ir.Model:
    """With each call of a function apart, and no weight hidden among a loop's variables."""
    if not model.functions and not any(has(n, Trait.CONTROL_FLOW) for n in model.graph.all_nodes()):
        return model
    with suppress(ValueError, RuntimeError):  # a broken graph is still worth describing
        copy = model.clone()
        InlinePass()(copy)
        hoist_loop_constants(copy)
        return copy
    return model


def _weighted_nodes(model: ir.Model) -> Iterator[tuple[ir.Node, Weight]]:
    fixed = fixed_values(model)
    for node in model.graph.all_nodes():
        if len(node.inputs) < 2 or _makes_a_weight(node, fixed):
            continue
        for place in _weight_places(node):
            value = node.inputs[place] if place < len(node.inputs) else None
            weight = trace_weight(value)
            if value in fixed and (weight is None or len(weight.tensor.shape) < 2):
                weight = _computed_weight(value)
            if weight and _is_layers_weight(node, weight):
                yield node, weight


def _makes_a_weight(node: ir.Node, fixed: set[ir.Value]) -> bool:
    """As the product of an adapter's two matrices does."""
    return all(value in fixed and not value.is_graph_output() for value in node.outputs)


def _weight_places(node: ir.Node) -> tuple[int, ...]:
    packed = operator_named(node.op_type).integer_weight
    if packed is None:
        return operator_of(node).weights
    return _SEVERAL_PACKED.get(node.op_type, (packed,))


def _computed_weight(value: ir.Value | None) -> Weight | None:
    """It is named for the largest of the constants that it comes from, as in weight norm."""

    def operands(result: ir.Value) -> Sequence[ir.Value | None]:
        node = result.producer()
        return node.inputs if node else ()

    sources = sorted(flood([value], operands, lambda _: True), key=name_of)
    weights = [
        Weight(tensor, (source, value))
        for source in sources
        if value is not None and (tensor := stored_tensor(source)) is not None
    ]
    return max(weights, key=lambda weight: weight.tensor.size, default=None)


def _is_layers_weight(node: ir.Node, weight: Weight) -> bool:
    dtype = weight.tensor.dtype
    is_numeric = dtype.is_floating_point() or (dtype.is_integer() and dtype.bitwidth <= 16)
    if not is_numeric or len(weight.tensor.shape) < 2:
        return False
    return node.op_type != "Gather" or _is_embedding(node, weight)


def _is_embedding(lookup: ir.Node, weight: Weight) -> bool:
    """Not a lookup of settings, of a byte's two nibbles, or of another table's scales."""
    if _is_table_in_blocks(lookup):
        return True
    indices = lookup.inputs[1]
    if indices is None or any(map(_is_table_in_blocks, indices.consumers())):
        return False
    shape = weight.tensor.shape.numpy()
    rows = shape[1] if weight.passes("Transpose") else shape[0]
    picks_rows = lookup.attributes.get_int("axis", 0) == 0
    return picks_rows and rows > 0 and is_large_table(rows, weight.tensor.size // rows)


def _is_table_in_blocks(node: ir.Node) -> bool:
    table = stored_tensor(node.inputs[0]) if node.op_type == "Gather" and node.inputs[0] else None
    return table is not None and table.dtype == ir.DataType.UINT8 and len(table.shape) == 3


def _rescales(node: ir.Node) -> bool:
    factor = node.inputs[-1]
    return node.op_type in ("Mul", "Add") and factor is not None and bool(trace_weight(factor))


def _is_scaled_by_row(node: ir.Node) -> bool:
    """Whether its input is divided, before it is rounded, by what its result is multiplied by."""
    rounding = producer(node.inputs[0], "QuantizeLinear")
    division = producer(rounding.inputs[0], "Div") if rounding else None
    products = (reader for reader in node.outputs[0].consumers() if reader.op_type == "Mul")
    return division is not None and any(division.inputs[1] in mul.inputs for mul in products)


def _precision(node: ir.Node, weight: Weight) -> tuple[str, str]:
    dtype = weight.tensor.dtype
    if quantize := weight.passes("QuantizeLinear"):  # as training frameworks export it
        zero_point = trace_weight(quantize.inputs[2]) if len(quantize.inputs) > 2 else None
        dtype = zero_point.tensor.dtype if zero_point else ir.DataType.UINT8
    if dtype.is_floating_point():
        if dtype == ir.DataType.FLOAT16 and weight.passes("Cast"):
            return "fp16", "stored in 16 bits, computed in float"
        if dtype.bitwidth == 8:
            return "fp8", "weights are in 8-bit floats"
        name = {"FLOAT": "float32", "DOUBLE": "float64"}.get(dtype.name, dtype.name.lower())
        return name, "not quantized"
    bits = dtype.bitwidth
    if node.op_type in ("MatMulNBits", "GatherBlockQuantized", "QMoE"):
        bits = node.attributes.get_int("bits", node.attributes.get_int("expert_weight_bits", 4))
        block = node.attributes.get_int("block_size", 128)
        return "int8-block" if bits == 8 else f"int{bits}", f"weights in blocks of {block}"
    if _is_table_in_blocks(node):
        # Nibbles are looked up by their byte; whole bytes go straight to float.
        casts = (reader.attributes.get_int("to") for reader in node.outputs[0].consumers())
        return "int4" if ir.DataType.INT32 in casts else "int8-block", "a table in blocks"
    source = node.inputs[0].producer() if node.inputs[0] is not None else None
    source_op = source.op_type if source is not None else ""
    if _is_scaled_by_row(node):
        return f"int{bits}-token", "each token's range is found at run time"
    if "DynamicQuantize" in node.op_type + source_op:
        return f"int{bits}-dynamic", "activation ranges are found at run time"
    if operator_named(node.op_type).integer_weight is not None or (
        source_op == "DequantizeLinear" and node.inputs[0] is not weight.path[-1]
    ):
        return f"int{bits}", "weights and input are quantized"
    return "int4" if bits == 4 else f"int{bits}-weights", "only the weights are quantized"
