"""Learn from a graph which value of a mask means padding, and which tensors have its positions."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from quantcli.graph.edit import is_constant, name_of
from quantcli.graph.layers import find_layers
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.walk import flood

_BLOCKED = -1e3  # added to attention scores, this or less leaves a position no weight
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": lambda a, b: a * b if a and b else 0.0,  # 0 x infinity stands for 0 here
    "Equal": operator.eq,
    "Greater": operator.gt,
    "Less": operator.lt,
}
_PASS_A_MASK = ("Add", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Trilu", "Where")
_Pair: TypeAlias = tuple[float, ...]  # a tensor's value where the mask is 0, and where it is 1


_LEARNED = "quantcli.padding_value"


class _Trace(NamedTuple):
    """What a graph does with a mask."""

    blocked: set[int]  # its values that block attention
    zeroed: set[int]  # and those that multiply by 0


def padding_value(mask: ir.Value) -> int | None:
    """As `set_padding_value` was told, or else the one that blocks attention or multiplies by 0."""
    if _LEARNED in mask.meta:
        return mask.meta[_LEARNED]
    trace = _trace(mask)
    return _only(trace.blocked or trace.zeroed)


def blocking_value(mask: ir.Value) -> int | None:
    return _only(_trace(mask).blocked)


def set_padding_value(mask: ir.Value, value: int) -> None:
    mask.meta[_LEARNED] = value


def copy_padding_values(source: ir.Model, copy: ir.Model) -> None:
    learned = {mask.name: mask.meta.get(_LEARNED) for mask in source.graph.inputs}
    for mask in copy.graph.inputs:
        if (value := learned.get(mask.name)) is not None:
            set_padding_value(mask, value)


def discarded_at_padding(model: ir.Model) -> set[ir.Value]:
    """Tensors that reach the outputs only through a Where that a mask decides.

    Their padded positions may hold anything, and models do leave NaN there, as from 0 / 0.
    """
    readers = _readers(model)
    results = [value for layer in find_layers(model) for value in layer.node.outputs]
    # Whatever form a mask takes, it comes from the inputs and from no layer.
    masks = _downstream(model.graph.inputs, readers) - _downstream(results, readers)

    def picks_tokens(node: ir.Node | None) -> bool:
        if node is None or node.op_type != "Where" or node.inputs[0] not in masks:
            return False
        fills = [pair[0] for value in node.inputs[1:] if value and (pair := _uniform(value))]
        return all(fill > _BLOCKED for fill in fills)  # or it masks attention's scores

    sources: defaultdict[ir.Value, list[ir.Value | None]] = defaultdict(list)
    for source in readers:
        for result in readers[source]:
            sources[result].append(source)
    used = flood(model.graph.outputs, sources.__getitem__, lambda _: True)
    bare = flood(model.graph.outputs, sources.__getitem__, lambda v: not picks_tokens(v.producer()))
    picked = (value for value in used if picks_tokens(value.producer()))
    hidden = (source for value in picked for source in sources[value])
    return flood(hidden, sources.__getitem__, lambda value: value not in bare)


def _only(values: set[int]) -> int | None:
    return next(iter(values)) if len(values) == 1 else None


def _trace(mask: ir.Value) -> _Trace:
    pairs: dict[ir.Value, _Pair] = {mask: (0.0, 1.0)}
    blocked: set[int] = set()
    zeroed: set[int] = set()
    pending = [mask]
    for value in pending:  # grows as it goes
        for node, index in value.uses():
            pair = _result(node, index, pairs)
            if pair is None and has(node, Trait.GATES) and sorted(pairs[value]) == [0, 1]:
                zeroed.add(pairs[value].index(0))
            elif pair and min(pair) <= _BLOCKED < max(pair):
                blocked.add(pair.index(min(pair)))
            elif pair and pair[0] != pair[1] and node.outputs[0] not in pairs:
                pairs[node.outputs[0]] = pair
                pending.append(node.outputs[0])
    return _Trace(blocked, zeroed)


def _result(node: ir.Node, index: int, pairs: Mapping[ir.Value, _Pair]) -> _Pair | None:
    operands = [None if v is None else pairs.get(v) or _uniform(v) for v in node.inputs]
    own = operands[index]
    assert own is not None
    if node.op_type == "Not":
        return tuple(float(not side) for side in own)
    if node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.BOOL:
        return tuple(float(bool(side)) for side in own)
    # And and Or join it with a causal mask, which does not change what its values mean.
    if node.op_type in ("And", "Or") or (has(node, Trait.KEEPS_VALUES) and index == 0):
        return own
    if node.op_type == "Where" and index == 0:
        if not any(side and min(side) <= _BLOCKED for side in operands[1:]) and not all(operands):
            return None
        chosen, other = (side or (0.0, 0.0) for side in operands[1:])  # scores count as 0
        return tuple(chosen[k] if own[k] else other[k] for k in (0, 1))
    if node.op_type in _ARITHMETIC and operands[0] and operands[1]:
        return tuple(map(float, map(_ARITHMETIC[node.op_type], operands[0], operands[1])))
    return None


def _uniform(value: ir.Value) -> _Pair | None:
    """The number in a constant of one element, however it has since been cast or expanded."""
    node = value.producer()
    tensor = ir.convenience.get_const_tensor(value)
    if tensor is not None:
        is_number = tensor.size == 1 and tensor.dtype != ir.DataType.STRING
        return (float(tensor.numpy().item()),) * 2 if is_number else None
    source = node.inputs[0] if node is not None and has(node, Trait.KEEPS_VALUES) else None
    return _uniform(source) if source is not None else None


def masked_scores(model: ir.Model, least: float) -> set[ir.Value]:
    """The tensors through which a constant of -`least` or lower reaches a Softmax.

    Calibration data with no padding never shows those values, though other data will.
    """

    def passes(node: ir.Node) -> bool:
        return node.op_type in _PASS_A_MASK or has(node, Trait.KEEPS_VALUES)

    def blocks(value: ir.Value | None) -> bool:
        pair = _uniform(value) if value is not None else None
        return pair is not None and pair[0] <= -least

    nodes = list(model.graph.all_nodes())
    softmaxes = (node for node in nodes if node.op_type in ("Softmax", "LogSoftmax"))
    makers = (maker for node in softmaxes for maker in node.predecessors())
    scoring = flood(makers, ir.Node.predecessors, passes)
    starts = (node for node in scoring if any(map(blocks, node.inputs)))
    return {v for n in flood(starts, ir.Node.successors, scoring.__contains__) for v in n.outputs}


def covered_tensors(
    model: ir.Model, mask: ir.Value, tokens: Sequence[ir.Value], own: Collection[ir.Value]
) -> frozenset[str]:
    """The names of the tensors whose positions are those of `mask`.

    Attention applies a mask to its keys, so it covers what comes from the keys' inputs. Where the
    queries come from elsewhere, as in a decoder's cross-attention, their positions are others.
    `tokens` are the inputs that have positions; `own` are those to assume if no attention shows.
    """
    readers = _readers(model)
    reached = {value: _downstream([value], readers) for value in tokens}

    def sources(value: ir.Value | None) -> set[ir.Value]:
        return {token for token in tokens if value in reached[token]}

    attentions = [
        (n, sources(n.inputs[0]), sources(n.inputs[1])) for n in _attention_products(mask)
    ]
    keyed = min((keys for _, _, keys in attentions if keys), key=len, default=set(own))
    crossing = [
        (node, queries) for node, queries, keys in attentions if not queries or queries - keys
    ]
    foreign = [value for node, queries in crossing for value in (*node.outputs, *(queries - keyed))]
    # A decoder reads its encoder's output and keeps its own positions, but never the reverse.
    if not mask.name or not mask.name.startswith("decoder"):
        foreign += [t for t in tokens if t not in keyed and t not in own]
    covered = set[ir.Value]().union(*(reached[value] for value in keyed))
    return frozenset(map(name_of, covered - _downstream(foreign, readers)))


def _attention_products(mask: ir.Value) -> set[ir.Node]:
    """The products of queries and keys whose scores meet the mask on their way to a Softmax."""

    def carries(node: ir.Node) -> bool:
        return not (operator_of(node).layer == "linear" or has(node, Trait.READS_SHAPE))

    def before_softmax(node: ir.Node) -> bool:
        return carries(node) and node.op_type != "Softmax"

    masked = flood(mask.consumers(), lambda node: node.successors(), before_softmax)
    softmaxes = {s for node in masked for s in node.successors() if s.op_type == "Softmax"}
    scores = flood(softmaxes, lambda node: node.predecessors(), carries)
    makers = {maker for node in scores for maker in node.predecessors()}
    return {n for n in makers if n.op_type == "MatMul" and not any(map(is_constant, n.inputs))}


def _readers(model: ir.Model) -> Mapping[ir.Value | None, list[ir.Value]]:
    """For each tensor, those that are computed from its values, across subgraphs too."""
    readers: defaultdict[ir.Value | None, list[ir.Value]] = defaultdict(list)
    for node in model.graph.all_nodes():
        graphs = [
            a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH
        ]
        if has(node, Trait.READS_SHAPE):
            continue
        for value in node.inputs:
            readers[value] += [*node.outputs, *(v for graph in graphs for v in graph.inputs)]
        for value in (value for graph in graphs for value in graph.outputs):
            readers[value] += node.outputs
    return readers


def _downstream(
    starts: Iterable[ir.Value], readers: Mapping[ir.Value | None, list[ir.Value]]
) -> set[ir.Value]:
    return flood(starts, lambda value: readers.get(value, ()), lambda value: True)
