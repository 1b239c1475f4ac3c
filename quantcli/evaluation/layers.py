"""List any model's weighted layers and how each is quantized, whichever tool wrote it."""

from dataclasses import dataclass

import onnx_ir as ir

from quantcli.graph.edit import name_of, producer
from quantcli.graph.operators import Trait, has, operator_named, operator_of
from quantcli.report_types import LayerInfo
from quantcli.runtimes import Kernels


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
    layers = []
    for node in model.graph.all_nodes():
        weight = _weight_of(node)
        if weight is None or _decodes_a_table(node, weight):
            continue
        precision, reason = _precision(node, weight)
        data = node.inputs[1 if node.inputs[0] is weight.path[-1] else 0]
        layer = LayerInfo(
            name=node.name or name_of(node.outputs[0]),
            op=node.op_type,
            precision=precision,
            reason=reason,
            weight=name_of(weight.path[0]),
            parameters=weight_count(node, weight.tensor),
            input=None if data is None else data.name,
        )
        names = map(name_of, weight.path), map(name_of, node.outputs)
        if kernels and (kernel := kernels.of(name_of(node), *names)):
            layer["kernel"] = kernel
            layer["integer_kernel"] = kernels.is_integer(kernel)
        layers.append(layer)
    return layers


def _decodes_a_table(node: ir.Node, weight: Weight) -> bool:
    """A lookup of the scales or zero points of a table in blocks, or of a byte's two nibbles."""
    if node.op_type != "Gather" or node.inputs[1] is None or _is_table_in_blocks(node):
        return False
    splits_bytes = weight.tensor.dtype == ir.DataType.UINT8 and weight.tensor.shape == (256, 2)
    return splits_bytes or any(map(_is_table_in_blocks, node.inputs[1].consumers()))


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


def _weight_of(node: ir.Node) -> Weight | None:
    packed = operator_named(node.op_type).integer_weight
    for place in operator_of(node).weights if packed is None else [packed]:
        weight = trace_weight(node.inputs[place]) if place < len(node.inputs) else None
        if weight and len(weight.tensor.shape) >= 2 and len(node.inputs) >= 2:
            dtype = weight.tensor.dtype
            if dtype.is_floating_point() or (dtype.is_integer() and dtype.bitwidth <= 16):
                return weight
    return None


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
