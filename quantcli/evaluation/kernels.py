"""Which operators ONNX Runtime really runs, once it has fused what it can."""

import functools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime as ort

from quantcli.graph.load import load_model
from quantcli.graph.session import Session
from quantcli.graph.storage import scratch

# Kernels that multiply by a layer's weights while those are still integers.
INTEGER_KERNELS = frozenset(
    {
        "ConvInteger",
        "DynamicQuantizeLSTM",
        "DynamicQuantizeMatMul",
        "MatMulInteger",
        "MatMulIntegerToFloat",
        "MatMulNBits",
        "QAttention",
        "QGemm",
        "QLinearConv",
        "QLinearConvTranspose",
        "QLinearMatMul",
    }
)
# Operators that only carry a weight to its layer, or a result away from it.
_CARRIERS = frozenset(
    {"Cast", "DequantizeLinear", "QuantizeLinear", "Identity", "Reshape", "Transpose", "Mul"}
    | {"ReorderInput", "ReorderOutput"}
)
_LAYER_WORDS = ("Conv", "Gemm", "MatMul", "Attention", "Gather", "Embed", "LSTM", "GRU", "RNN")
# A fusion may name its node after the last operator that it swallowed: Conv, norm, Add, Relu.
_MAX_SWALLOWED = 4


class Kernels:
    """A default session, and the graph that it runs."""

    def __init__(
        self, session: Session, optimized: onnx.GraphProto, model: ir.Model | Path
    ) -> None:
        self.session = session
        self._model = model
        nodes = list(_nodes(optimized))
        self.counts: dict[str, int] = dict(Counter(node.op_type for node in nodes).most_common())
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._named: dict[str, str] = {}
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
            if is_layer(node.op_type) and node.name:
                self._named[node.name] = node.op_type
                for suffix in ("_nchwc", "/MatMulAddFusion", "_quant"):
                    self._named.setdefault(node.name.rsplit(suffix, 1)[0], node.op_type)

    def of(
        self, node_name: str, weight_names: Iterable[str], output_names: Iterable[str]
    ) -> str | None:
        """The operator that runs a layer; None if the runtime left no trace of it."""
        outputs = [name for name in output_names if name]
        readers = [op for name in weight_names if name for op in self._layers_reading(name)]
        named = self._named.get(node_name) or self._by_output(outputs)
        # A tied weight has several readers, or has been folded away for one of them.
        if named and (len(set(readers)) != 1 or ("Gather" in readers[0]) != ("Gather" in named)):
            return named
        return readers[0] if readers else self._by_output(self._downstream(outputs))

    def _layers_reading(self, name: str) -> Iterator[str]:
        # On its way into MatMulNBits a weight is transposed and renamed.
        for node in (*self._readers.get(name, ()), *self._readers.get(f"{name}_T", ())):
            if is_layer(node.op_type):
                yield node.op_type
            elif node.op_type in _CARRIERS:
                yield from self._layers_reading(node.output[0])

    def _by_output(self, names: Iterable[str]) -> str | None:
        for name in names:
            node = self._producers.get(name)
            while node and node.op_type in _CARRIERS:
                node = self._producers.get(node.input[0])
            if node and is_layer(node.op_type):
                return node.op_type
            if name in self._named:  # the blocked (NCHWc) layout names nodes after their outputs
                return self._named[name]
        return None

    def _downstream(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            for _ in range(_MAX_SWALLOWED):
                if name not in self._followers:
                    break
                name = self._followers[name]
                yield name

    @functools.cached_property
    def _followers(self) -> dict[str, str]:
        """As written: a tensor, and the output of the weightless node that takes it."""
        model = load_model(self._model).model if isinstance(self._model, Path) else self._model
        return {
            value.name: node.outputs[0].name or ""
            for node in model.graph.all_nodes()
            if not is_layer(node.op_type)
            for value in node.inputs
            if value is not None and value.name and len(value.uses()) == 1
        }


def fused_kernels(
    model: ir.Model | Path, label: object, provider: str = "cpu", threads: int | None = None
) -> Kernels:
    with tempfile.TemporaryDirectory(dir=scratch().path, ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "optimized.onnx"

        def save_optimized(options: ort.SessionOptions) -> None:
            options.optimized_model_filepath = str(path)
            # Weights go to a file of their own, which may pass 2 GB and is never read.
            prefix = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{prefix}_file_name", "optimized.data")
            options.add_session_config_entry(f"{prefix}_min_size_in_bytes", "1024")

        session = Session(model, label, provider, threads, save_optimized)
        return Kernels(session, onnx.load(path, load_external_data=False).graph, model)


def is_layer(op: str) -> bool:
    """Whether an operator, however it is fused or quantized, is a kind that has weights."""
    return any(word in op for word in _LAYER_WORDS)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)
