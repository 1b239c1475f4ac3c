"""Give a float16 or bfloat16 source its own type back, once its weights are quantized.

Each node computes as it did in the source, so nothing can overflow that did not before, and a
cache reaches attention with no Cast. A Cast would copy the whole buffer for every token.
"""

import numpy as np
import onnx_ir as ir

from quantcli.emission.float16.casts import FLOAT, Casts
from quantcli.graph.edit import Editor, absorb, bypass, constant, name_of, producer, remove_unused
from quantcli.graph.element_types import element_types
from quantcli.graph.prepare.half import HalfNode, SourceTypes, source_types
from quantcli.graph.prepare.shapes import forget_shapes, infer_shapes
from quantcli.graph.signature import has_cache, input_ports

_BLOCK_KERNELS = ("MatMulNBits", "QMoE")  # each takes the name of the node that it replaces
_ADDED_AROUND_LAYERS = ("Add", "Mul", "Sum", "Transpose")
_INTEGER_KERNELS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM")
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "value"}
_FLOAT16_SCALES = (2.0**-16, 65504.0)  # below the first, float16 keeps under 8 bits


def restore_source_type(model: ir.Model) -> None:
    """Quantized activations need float32 around them. With those, only a decoder goes back."""
    source = source_types(model)
    if source is None:
        return
    added = (node for node in model.graph.all_nodes() if _is_added(node, source))
    quantizes_activations = any(node.op_type in _INTEGER_KERNELS for node in added)
    if quantizes_activations and not has_cache(input_ports(model)):
        return
    infer_shapes(model)
    _Narrowing(model, source).run()
    _remove_idle_casts(model)
    remove_unused(model)
    forget_shapes(model)


class _Narrowing:
    def __init__(self, model: ir.Model, source: SourceTypes) -> None:
        self._model = model
        self._source = source
        self._half = ir.TensorType(source.half)
        self._editor = Editor(model)
        self._casts = Casts(self._editor)
        types = element_types(model)
        for value, dtype in types.items():
            value.type = ir.TensorType(dtype)
        self._floats = {value for value in types if value.type == FLOAT}

    def run(self) -> None:
        for graph in self._model.graph.subgraphs():
            for port in self._floats.intersection(graph.inputs):
                port.type = self._type_of_port(port)
        for node in list(self._model.graph.all_nodes()):
            if node.op_type not in ("Cast", "Shape", "Size"):  # these read any type
                self._retype(node)
        for graph in self._model.graphs():
            for index, port in enumerate(graph.outputs):
                if port in self._floats and port.type != self._type_of_port(port):
                    self._cast_output(graph, index)

    def _retype(self, node: ir.Node) -> None:
        form = self._half_form(node)
        for index, value in enumerate(node.inputs):
            if value is not None and value in self._floats:
                in_half = form is not None and index not in form.float_inputs
                wanted = self._half if in_half else FLOAT
                node.replace_input_with(index, self._casts.of(value, wanted, node))
        if form is None or _TYPE_ATTRIBUTES & node.attributes.keys():
            return
        for index, value in enumerate(node.outputs):
            if value in self._floats and index not in form.float_outputs:
                value.type = self._half

    def _half_form(self, node: ir.Node) -> HalfNode | None:
        """None if the node computes in float32."""
        for value in node.inputs:
            dequantizer = producer(value, "DequantizeLinear")
            if dequantizer is not None and _is_added(dequantizer, self._source):
                return None  # a Cast would part it from its integer kernel
        form = self._source.nodes.get(name_of(node))
        if form is not None and node.op_type == form.op_type:
            return form
        if form is not None and node.op_type in _BLOCK_KERNELS:
            return HalfNode(node.op_type) if self._holds_scales_of(node) else None
        if node.op_type not in _ADDED_AROUND_LAYERS or not _is_added(node, self._source):
            return None
        computed = [v for v in node.inputs if v in self._floats and v.const_value is None]
        if computed and all(map(self._comes_in_half, computed)):
            return HalfNode(node.op_type)
        return None

    def _comes_in_half(self, value: ir.Value) -> bool:
        cast = producer(value, "Cast")
        origin = cast.inputs[0] if cast is not None else value
        return origin is not None and origin.type == self._half

    def _holds_scales_of(self, kernel: ir.Node) -> bool:
        if self._source.half == ir.DataType.BFLOAT16:
            return True
        least, most = _FLOAT16_SCALES
        arrays = (constant(value) for value in kernel.inputs if value in self._floats)
        peaks = (float(np.abs(array).max(initial=0)) for array in arrays if array is not None)
        return all(peak == 0 or least <= peak <= most for peak in peaks)

    def _type_of_port(self, port: ir.Value) -> ir.TensorType:
        return self._half if name_of(port) in self._source.subgraph_ports else FLOAT

    def _cast_output(self, graph: ir.Graph, index: int) -> None:
        inner = graph.outputs[index]
        name = name_of(inner)
        wanted = self._type_of_port(inner)
        cast = self._editor.make("Cast", [inner], name, to=wanted.dtype)
        graph.append(cast)
        port = cast.outputs[0]
        port.type = wanted
        port.shape = inner.shape
        port.doc_string = inner.doc_string
        graph.outputs[index] = port
        if graph is self._model.graph:  # its caller knows it by name
            inner.name = name_of(port)
            port.name = name


def _is_added(node: ir.Node, source: SourceTypes) -> bool:
    return name_of(node) not in source.nodes and name_of(node) not in source.float_nodes


def _remove_idle_casts(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        value = node.inputs[0] if node.op_type == "Cast" else None
        if value is None or value.dtype != node.attributes.get_int("to") or bypass(node, value):
            continue
        maker = value.producer()
        if maker is not None and maker.graph is node.graph and not value.is_graph_output():
            absorb(maker, value, node)
