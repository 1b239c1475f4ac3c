"""What a model file holds: its interface, its operators and where its bytes are."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from quantcli.data.needs import port_type
from quantcli.evaluation.layers import stored_tensor, trace_weight, weight_count
from quantcli.graph.edit import name_of
from quantcli.graph.operators import Trait, has
from quantcli.graph.signature import Port, input_ports, output_ports
from quantcli.report_types import PortInfo, Structure, WeightInfo

_LARGEST = 10
# A weight is large from this size, or from this share of all that the model stores.
_LARGE_BYTES = 10**6
_LARGE_SHARE = 0.1


def describe_structure(model: ir.Model, data_needed: list[str]) -> Structure:
    tensors = sorted(_stored(model), key=lambda pair: -pair[1].nbytes)
    by_type = Counter[str]()
    by_operator = Counter[str]()
    for value, tensor in tensors:
        by_type[_type_name(tensor.dtype)] += tensor.nbytes
        by_operator[_user(value)] += tensor.nbytes
    inputs = input_ports(model)
    return Structure(
        producer=" ".join(filter(None, (model.producer_name, model.producer_version))),
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        metadata=dict(model.metadata_props),
        inputs=[_port_info(port) for port in inputs],
        outputs=[_port_info(port) for port in output_ports(model)],
        data_needed=data_needed,
        operators=dict(Counter(node.op_type for node in _nodes(model)).most_common()),
        parameters=sum(_parameters(value, tensor) for value, tensor in tensors),
        bytes_by_type=dict(by_type.most_common()),
        bytes_by_operator=dict(by_operator.most_common()),
        largest=[_weight_info(value, tensor) for value, tensor in tensors[:_LARGEST]],
    )


def _port_info(port: Port) -> PortInfo:
    shape = None if port.shape is None else list(port.shape)
    return PortInfo(name=port.name, dtype=port_type(port), shape=shape)


def _type_name(dtype: ir.DataType) -> str:
    return {"FLOAT": "float32", "DOUBLE": "float64"}.get(dtype.name, dtype.name.lower())


def _nodes(model: ir.Model) -> Iterator[ir.Node]:
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def _weight_info(value: ir.Value, tensor: ir.TensorProtocol) -> WeightInfo:
    return WeightInfo(
        name=name_of(value),
        dtype=_type_name(tensor.dtype),
        shape=list(tensor.shape.numpy()),
        bytes=tensor.nbytes,
    )


def _stored(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    initializers = [value for graph in model.graphs() for value in graph.initializers.values()]
    for value in (*initializers, *(value for node in _nodes(model) for value in node.outputs)):
        tensor = stored_tensor(value)
        if tensor is not None and tensor.dtype != ir.DataType.STRING:
            yield value, tensor


def _user(value: ir.Value) -> str:
    """The operator that a stored tensor is for, past any that only decode it."""
    op = "unused"
    while readers := value.consumers():
        op = readers[0].op_type
        value = readers[0].outputs[0]
        if trace_weight(value) is None:
            break
    return op


def _parameters(value: ir.Value, tensor: ir.TensorProtocol) -> int:
    """Shapes, indices, scales and zero points are not parameters; packed weights are several."""
    for node, index in value.uses():
        if node.op_type == "MatMulNBits":
            return weight_count(node, tensor) if index == 1 else tensor.size * (index == 5)
        if node.op_type == "QMoE" and index in (2, 5, 8):
            return weight_count(node, tensor)
        if has(node, Trait.QDQ) and index > 0:
            return 0
    return 0 if tensor.dtype == ir.DataType.INT64 else tensor.size


def float_bytes(model: ir.Model) -> int:
    """Of the stored matrices and larger tensors that hold float32 or wider."""
    tensors = (tensor for _, tensor in _stored(model) if tensor.dtype.is_floating_point())
    return sum(
        t.nbytes
        for t in tensors
        if t.dtype.bitwidth >= 32 and sum(n > 1 for n in t.shape.numpy()) > 1
    )


def _forms(value: ir.Value, ops: tuple[str, ...]) -> Iterator[ir.Value]:
    """It, and what these operators make of it."""
    yield value
    for node in value.consumers():
        if node.op_type in ops:
            yield from _forms(node.outputs[0], ops)


def large_float_weights(model: ir.Model) -> list[WeightInfo]:
    """Whatever operator reads them, largest first. The scales of quantized weights are left out."""
    stored = dict(_stored(model))
    least = min(_LARGE_BYTES, _LARGE_SHARE * sum(tensor.nbytes for tensor in stored.values()))
    codes = {
        form
        for value, tensor in stored.items()
        if tensor.dtype.bitwidth <= 8 and tensor.dtype != ir.DataType.BOOL
        for form in _forms(value, ("Identity",))
    }
    weights = []
    for value, tensor in stored.items():
        is_float = tensor.dtype.is_floating_point() and value not in codes
        is_matrix = sum(size > 1 for size in tensor.shape.numpy()) > 1
        if is_float and is_matrix and tensor.nbytes >= least:
            readers = (node for form in _forms(value, ("Cast",)) for node in form.consumers())
            is_scale = any(codes.intersection(node.inputs) for node in readers)
            if not is_scale:
                weights.append(_weight_info(value, tensor))
    return sorted(weights, key=lambda weight: -weight["bytes"])
