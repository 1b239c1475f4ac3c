"""Infer the types and shapes of inner tensors. The model's ports stay as they were declared."""

import onnx
import onnx_ir as ir

from quantcli.graph.edit import all_values
from quantcli.graph.protos import disguise_maps, graph_protos, to_proto


def infer_shapes(model: ir.Model) -> None:
    proto, _ = to_proto(model)
    try:
        inferred = onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # every later step copes with unknown types
    disguise_maps(inferred)
    types = {
        info.name: info.type
        for graph in graph_protos(inferred)
        for info in (*graph.value_info, *graph.output)
    }
    for value in all_values(model):
        if value.name in types and value.producer() is not None and not value.is_graph_output():
            value.type = ir.serde.deserialize_type_proto_for_type(types[value.name])
            value.shape = ir.serde.deserialize_type_proto_for_shape(types[value.name])


def forget_shapes(model: ir.Model) -> None:
    """Drop notes on inner tensors: a runtime infers its own, and trusts ours too much."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None
