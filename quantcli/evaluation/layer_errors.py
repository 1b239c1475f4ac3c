"""Where error enters: compare two models at the tensors whose names they share."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.evaluation.tally import decibels
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import name_of, producer
from quantcli.graph.load import Source
from quantcli.graph.operators import Trait, has, is_layer
from quantcli.graph.signature import Signature, without_padding
from quantcli.report_types import LayerError
from quantcli.runtimes import Runtime, Session

_MASK_MAGNITUDE = 1e30  # attention masks would drown the signal
_ROUNDING_NOISE = 1e-10  # -100 dB: what a different order of float additions leaves
_RUIN = 1e20


def layer_errors(
    reference: Source, other: Source, batches: Iterable[Batch], runtime: Runtime
) -> list[LayerError]:
    """The nodes that add error, worst first.

    Showing a tensor stops the runtime from fusing across it, so these sessions are their own.
    """
    pairs = _shared_tensors(reference.model.graph, other.model.graph)
    if not pairs:
        return []
    first = _session(reference, list(pairs), runtime)
    second = _session(other, list(pairs.values()), runtime)
    energies: dict[ir.Value, Array] = {}
    signature = Signature(reference.model)
    for batch in batches:
        padding = signature.padding(batch)
        wanted = first.run(batch)
        found = second.run(batch)
        for value, counterpart in pairs.items():
            ours = wanted[name_of(value)]
            theirs = found[name_of(counterpart)]
            if sides := _at_real_positions(ours, theirs, padding.real(name_of(value))):
                energies[value] = energies.get(value, 0) + _energy(*sides)
    noise = {value: min(float(n / s), _RUIN) for value, (s, n) in energies.items() if s > 0}
    return sorted(_entries(reference.model.graph, noise), key=lambda row: -row["added_noise"])


def _shared_tensors(reference: ir.Graph, other: ir.Graph) -> dict[ir.Value, ir.Value]:
    """Only where error can enter, which keeps most activations out of memory."""
    counterparts = {value.name: value for node in other for value in node.outputs if value.name}
    pairs = {}
    for node in reference:
        for value in node.outputs:
            if (match := counterparts.get(value.name or "")) is not None:
                seen = _as_read(match)
                rounded = producer(seen, "DequantizeLinear") is not None
                beside_layer = any(is_layer(n.op_type) for n in (node, *value.consumers()))
                if rounded or beside_layer or value.is_graph_output():
                    pairs[value] = seen
    return pairs


def _as_read(value: ir.Value) -> ir.Value:
    """The tensor after its Q and DQ, if all its readers get it that way.

    Before them it may mean something else: tools drop a Relu that the Q's range makes needless.
    """
    readers = value.consumers()
    if readers and all(node.op_type == "QuantizeLinear" for node in readers):
        for node in readers[0].outputs[0].consumers():
            if node.op_type == "DequantizeLinear" and node.graph is value.graph:
                return node.outputs[0]
    return value


def _session(source: Source, shown: Sequence[ir.Value], runtime: Runtime) -> Session:
    outputs = source.model.graph.outputs
    added = [value for value in dict.fromkeys(shown) if not value.is_graph_output()]
    outputs.extend(added)
    try:
        return runtime.open(with_fixed_draws(source.model))
    finally:
        for _ in added:
            outputs.pop()


def _at_real_positions(a: Array, b: Array, mask: Array | None) -> tuple[Array, Array] | None:
    """None unless they hold the same things. A model that skips padding has a row a real token."""
    if not (_is_float(a) and _is_float(b)):
        return None
    real = without_padding(a, mask)
    if a.shape == b.shape:
        return real, without_padding(b, mask)
    is_packed = a.ndim == b.ndim > 1 and b.shape[1:] in (a.shape[1:], (1, *a.shape[2:]))
    if is_packed and a.size == b.size:
        return real, without_padding(b.reshape(a.shape), mask)
    return (real, b) if is_packed and real.size == b.size else None


def _is_float(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f"


def _energy(reference: Array, other: Array) -> Array:
    wanted = reference.astype(np.float64).ravel()
    found = other.astype(np.float64).ravel()
    if not (kept := np.abs(wanted) < _MASK_MAGNITUDE).all():
        wanted = wanted[kept]
        found = found[kept]
    found -= wanted
    noise = np.nan_to_num(np.einsum("i,i->", found, found), nan=np.inf, posinf=np.inf)
    return np.array([np.einsum("i,i->", wanted, wanted), noise])


def _entries(graph: ir.Graph, noise: dict[ir.Value, float]) -> Iterator[LayerError]:
    """`noise` is over signal. A tensor that was not compared hands on the worst before it."""
    graph.sort()
    carried: dict[ir.Value, float] = {}
    for node in graph:
        before = max((carried.get(value, 0.0) for value in _reads(node)), default=0.0)
        for value in node.outputs:
            if not has(node, Trait.READS_SHAPE):
                carried[value] = noise.get(value, before)
            if value in noise and noise[value] - before > _ROUNDING_NOISE:
                layer = _layer_behind(node, noise)
                yield LayerError(
                    name=layer.name or name_of(layer.outputs[0]),
                    op=layer.op_type,
                    tensor=name_of(value),
                    sqnr=decibels(1, noise[value]),
                    input_sqnr=decibels(1, before) if before > _ROUNDING_NOISE else None,
                    added_noise=noise[value] - before,
                )


def _reads(node: ir.Node) -> Iterator[ir.Value]:
    """A node's inputs, and what its subgraphs read from outside."""
    for reader in (node, *_inner_nodes(node)):
        yield from (value for value in reader.inputs if value is not None)


def _inner_nodes(node: ir.Node) -> Iterator[ir.Node]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from attribute.as_graph().all_nodes()


def _layer_behind(node: ir.Node, noise: dict[ir.Value, float]) -> ir.Node:
    """The layer of a chain such as Conv, Relu, where only the chain's end could be compared."""
    step = node
    while not is_layer(step.op_type):
        sources = [
            (value, producer)
            for value in _reads(step)
            if (producer := value.producer()) is not None and producer.op_type != "Constant"
        ]
        if len(sources) != 1 or sources[0][0] in noise:
            return node
        step = sources[0][1]
    return step
