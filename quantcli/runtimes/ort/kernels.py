"""Which operators ONNX Runtime really runs, once it has fused what it can."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from quantcli.graph.load import load_model
from quantcli.graph.operators import Trait, is_integer_kernel, is_layer, operator_named
from quantcli.graph.walk import flood
from quantcli.runtimes.ort.session import OrtSession

# A fusion may name its node after the last operator that it swallowed: Conv, norm, Add, Relu.
_MAX_SWALLOWED = 4


class OrtKernels:
    """A default session, and the graph that it runs."""

    def __init__(
        self, session: OrtSession, optimized: onnx.GraphProto, model: ir.Model | Path
    ) -> None:
        self.session = session
        self.warnings: list[str] = []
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
                for suffix in ("_nchwc", "/MatMulAddFusion", "_quant", "_token_"):
                    self._named.setdefault(node.name.rsplit(suffix, 1)[0], node.op_type)

    def of(self, node: str, weights: Iterable[str], outputs: Iterable[str]) -> str | None:
        outputs = [name for name in outputs if name]
        readers = [op for name in weights if name for op in self._layers_reading(name)]
        named = self._named.get(node) or self._by_output(outputs)
        if not readers:
            return named or self._by_output(self._downstream(outputs))
        if not named:
            return readers[0]
        # A tied weight has several readers, or has been folded away for one of them.
        is_tied = len(set(readers)) > 1 or ("Gather" in readers[0]) != ("Gather" in named)
        return named if is_tied else readers[0]

    def is_integer(self, kernel: str) -> bool:
        return is_integer_kernel(kernel)

    def _layers_reading(self, name: str, passed: tuple[str, ...] = ()) -> Iterator[str]:
        # On its way into MatMulNBits a weight is transposed and renamed.
        for node in (*self._readers.get(name, ()), *self._readers.get(f"{name}_T", ())):
            if is_layer(node.op_type):
                yield node.op_type
            elif _carries(node.op_type) and node.output[0] not in passed:
                yield from self._layers_reading(node.output[0], (*passed, name))

    def _by_output(self, names: Iterable[str]) -> str | None:
        for name in names:
            # The runtime's own Casts reuse names in subgraphs, so this walk may come full circle.
            for source in flood([name], self._carried_from, self._producers.__contains__):
                op = self._producers[source].op_type
                if is_layer(op):
                    return op
            if name in self._named:  # the blocked (NCHWc) layout names nodes after their outputs
                return self._named[name]
        return None

    def _carried_from(self, name: str) -> list[str]:
        node = self._producers[name]
        return node.input[:1] if _carries(node.op_type) else []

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


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _carries(op: str) -> bool:
    """Whether it only carries a weight to its layer, or a result away from it."""
    changes_layout = op in ("ReorderInput", "ReorderOutput")
    return changes_layout or bool(operator_named(op).traits & (Trait.DECODES | Trait.GATES))
