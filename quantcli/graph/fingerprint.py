"""Tell models apart by what they compute, however their files are laid out.

Calibration files store this value: it must never change for a given model.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from quantcli.graph.storage import byte_chunks


def fingerprint(model: ir.Model) -> str:
    digest = hashlib.sha256()
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for part in _graph_parts(graph):
            digest.update(part)
    return digest.hexdigest()


def _graph_parts(graph: ir.Graph) -> Iterator[Any]:
    for name, value in sorted(graph.initializers.items()):
        if value.const_value is not None:
            yield from _tensor_parts(name, value.const_value)
    for node in graph:
        ports = [value.name if value else "" for value in (*node.inputs, None, *node.outputs)]
        yield ascii((node.domain, node.op_type, ports)).encode()
        for name, attribute in sorted(node.attributes.items()):
            if attribute.is_ref():
                yield ascii((name, attribute.ref_attr_name)).encode()
            elif attribute.type == ir.AttributeType.GRAPH:
                yield from _graph_parts(attribute.as_graph())
            elif attribute.type == ir.AttributeType.TENSOR:
                yield from _tensor_parts(name, attribute.value)
            else:
                yield ir.serde.serialize_attribute(attribute).SerializeToString(deterministic=True)


def _tensor_parts(name: str, tensor: ir.TensorProtocol) -> Iterator[Any]:
    yield ascii((name, int(tensor.dtype), tuple(tensor.shape.numpy()))).encode()
    yield from byte_chunks(tensor)
