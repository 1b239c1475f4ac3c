"""Move between onnx-ir and protobuf while large tensors stay in their files."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from quantcli.graph.storage import FileTensor

# onnx-ir has no type for maps. A tensor type stands in for one, and holds it in its denotation.
_MAP = "quantcli.map:"


def graph_protos(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graph_protos(attribute.g)


def tensor_protos(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor: initializers and attributes, in subgraphs and functions too."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        graph = pending.pop()
        yield from getattr(graph, "initializer", ())
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield attribute.t
                if attribute.HasField("g"):
                    pending.append(attribute.g)


def point_at(proto: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Replace a tensor's data with a reference to a file."""
    for kind in ("raw", "float", "double", "int32", "int64", "uint64"):
        proto.ClearField(f"{kind}_data")
    del proto.external_data[:]
    proto.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        proto.external_data.add(key=key, value=str(value))


def map_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Replace every stored tensor of a model, in place."""
    functions = list(model.functions.values())
    inner = [graph for function in functions for graph in function.subgraphs()]
    for graph in (*model.graphs(), *inner):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = change(value.const_value)
    for owner in (model.graph, *(function.graph for function in functions)):
        for node in owner.all_nodes():
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    # Not as_tensor(), whose check of the type takes longer than all the rest.
                    node.attributes[name] = ir.AttrTensor(name, change(attribute.value))


def to_proto(model: ir.Model) -> tuple[onnx.ModelProto, dict[str, FileTensor]]:
    """Serialize without weights. A file tensor's location becomes its key in the dictionary."""
    tensors: dict[str, FileTensor] = {}

    def to_placeholder(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, FileTensor):
            return tensor
        key = str(len(tensors))
        tensors[key] = tensor
        return FileTensor(Path(key), 0, tensor.dtype, tensor.shape.numpy())

    map_tensors(model, to_placeholder)
    try:
        proto = ir.serde.serialize_model(model)
    finally:
        _restore(model, tensors)
    for kind in _element_types(proto.graph):
        if kind.denotation.startswith(_MAP):
            kind.ParseFromString(bytes.fromhex(kind.denotation.removeprefix(_MAP)))
    return proto, tensors


def from_proto(proto: onnx.ModelProto, tensors: dict[str, FileTensor]) -> ir.Model:
    """The inverse of `to_proto`. It may change `proto`."""
    disguise_maps(proto.graph)
    model = ir.serde.deserialize_model(proto)
    _restore(model, tensors)
    return model


def disguise_maps(graph: onnx.GraphProto) -> None:
    for kind in _element_types(graph):
        if kind.HasField("map_type"):
            kind.denotation = _MAP + kind.SerializeToString().hex()
            kind.tensor_type.elem_type = onnx.TensorProto.STRING  # which nothing quantizes


def is_map(value: ir.Value) -> bool:
    """Whether it holds a map, or a sequence of them as a scikit-learn classifier gives."""
    kind = value.type
    while isinstance(kind, ir.SequenceType | ir.OptionalType):
        kind = kind.elem_type
    return kind is not None and (kind.denotation or "").startswith(_MAP)


def _element_types(graph: onnx.GraphProto) -> Iterator[onnx.TypeProto]:
    """The type of each value, or of the items of a sequence."""
    for inner in graph_protos(graph):
        for info in (*inner.input, *inner.output, *inner.value_info):
            kind = info.type
            while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
                kind = getattr(kind, str(field)).elem_type
            yield kind


def external_fields(proto: onnx.TensorProto) -> dict[str, str] | None:
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return {entry.key: entry.value for entry in proto.external_data}


def _restore(model: ir.Model, tensors: dict[str, FileTensor]) -> None:
    map_tensors(
        model, lambda t: tensors[str(t.location)] if isinstance(t, ir.ExternalTensor) else t
    )
