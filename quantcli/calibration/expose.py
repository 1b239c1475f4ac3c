"""Make inner tensors outputs of a model. One inside If, Loop or Scan comes out as a sequence."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import Trait, has


def expose(model: ir.Model, names: Collection[str]) -> tuple[ir.Model, dict[str, str]]:
    """A copy with more outputs, and the output that carries each name. Inputs need none."""
    model = model.clone()
    names = frozenset(names)
    graph = model.graph
    lifter = _Lifter(model, names)
    carriers: dict[str, ir.Value] = {}
    for node in list(graph):
        if inner := inner_values(node, names):
            sequences = {name: lifter.empty(node, value) for name, value in inner.items()}
            node, sequences = lifter.through_node(node, sequences)
            carriers |= sequences
        carriers |= {name_of(value): value for value in node.outputs if value.name in names}
    graph.outputs.extend([value for value in carriers.values() if not value.is_graph_output()])
    return model, {name: name_of(value) for name, value in carriers.items()}


def inner_values(node: ir.Node, names: Collection[str]) -> dict[str, ir.Value]:
    """Those of `names` that lie in a node's subgraphs, at any depth."""
    found: dict[str, ir.Value] = {}
    for graph in _subgraphs(node):
        found |= {name_of(value): value for value in graph.inputs if value.name in names}
        for inner in graph:
            found |= inner_values(inner, names)
            found |= {name_of(value): value for value in inner.outputs if value.name in names}
    return found


def _subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    if has(node, Trait.CONTROL_FLOW):  # no other operator's can be reached
        yield from (
            attribute.as_graph()
            for attribute in node.attributes.values()
            if attribute.type == ir.AttributeType.GRAPH
        )


class _Lifter:
    """Threads a sequence for each tensor down to where it is computed, and back up.

    All of a node's sequences go through it together, so each node is rewritten once.
    """

    def __init__(self, model: ir.Model, names: Collection[str]) -> None:
        self._editor = Editor(model)
        self._names = names

    def empty(self, place: ir.Node, value: ir.Value) -> ir.Value:
        dtype = value.dtype or ir.DataType.FLOAT
        sequence = self._editor.before(place, "SequenceEmpty", [], "monitored", dtype=dtype)
        sequence.type = ir.SequenceType(ir.TensorType(dtype))
        return sequence

    def through_node(
        self, node: ir.Node, sequences: Mapping[str, ir.Value]
    ) -> tuple[ir.Node, dict[str, ir.Value]]:
        """The node that now stands for `node`, and the sequences as they come out of it."""
        if node.op_type == "Scan":
            return node, self.through_node(_shadow_loop(self._editor, node), sequences)[1]
        inputs = list(node.inputs)
        if node.op_type == "If":
            place = len(node.outputs)
            for branch in _subgraphs(node):
                branch.outputs.extend(self._through_graph(branch, sequences))
        else:
            body = node.attributes["body"].as_graph()
            place = len(body.inputs) - 2  # after the values that it already carries
            inputs += [None] * (len(body.inputs) - len(inputs))  # a condition that was left off
            inputs += sequences.values()
            carried = {
                name: ir.Value(name=self._editor.unique("monitored"), type=sequence.type)
                for name, sequence in sequences.items()
            }
            body.inputs.extend(carried.values())
            for index, sequence in enumerate(self._through_graph(body, carried), place + 1):
                body.outputs.insert(index, sequence)
        grown = self._grown(node, inputs, place, len(sequences))
        results = dict(zip(sequences, grown.outputs[place:], strict=False))
        for name, result in results.items():
            result.type = sequences[name].type
        return grown, results

    def _through_graph(self, graph: ir.Graph, given: Mapping[str, ir.Value]) -> list[ir.Value]:
        sequences = dict(given)
        own = list(graph.inputs)
        for node in list(graph):
            if inner := inner_values(node, self._names):
                node, lifted = self.through_node(node, {name: given[name] for name in inner})
                sequences |= lifted
            own += node.outputs
        for value in own:
            if (name := name_of(value)) in given:
                if value.dtype is None:  # inference failed, and a sequence must have a type
                    value = self._append(graph, "Cast", [value], None, to=ir.DataType.FLOAT)
                kind = given[name].type
                sequences[name] = self._append(graph, "SequenceInsert", [given[name], value], kind)
        # A graph cannot give an outer value as its output.
        return [
            self._append(graph, "Identity", [value], value.type) if value is given[name] else value
            for name, value in sequences.items()
        ]

    def _append(
        self,
        graph: ir.Graph,
        op: str,
        inputs: list[ir.Value],
        kind: ir.TypeProtocol | None,
        **attributes: Any,
    ) -> ir.Value:
        node = self._editor.make(op, inputs, "monitored", **attributes)
        graph.append(node)
        node.outputs[0].type = kind
        return node.outputs[0]

    def _grown(
        self, node: ir.Node, inputs: list[ir.Value | None], place: int, count: int
    ) -> ir.Node:
        """Replace a node by one with `inputs` and `count` more outputs, which start at `place`."""
        grown = self._editor.make(node.op_type, inputs, "monitored", len(node.outputs) + count)
        grown.attributes.update(node.attributes)
        node.prepend(grown)
        kept = [*grown.outputs[:place], *grown.outputs[place + count :]]
        for old, new in zip(node.outputs, kept, strict=True):
            self._editor.replace(old, new)
        assert node.graph is not None
        node.graph.remove(node, safe=True)
        return grown


def _shadow_loop(editor: Editor, scan: ir.Node) -> ir.Node:
    """A Scan cannot carry a sequence out of its body, so a Loop beside it runs the same steps."""
    body = scan.attributes["body"].as_graph().clone(allow_outer_scope_values=True)
    scanned = scan.attributes["num_scan_inputs"].as_int()
    states = len(scan.inputs) - scanned
    axes = scan.attributes.get_ints("scan_input_axes", [0] * scanned)
    backwards = scan.attributes.get_ints("scan_input_directions", [0] * scanned)
    step, going = (
        ir.Value(name=editor.unique("step"), type=ir.TensorType(dtype), shape=ir.Shape([]))
        for dtype in (ir.DataType.INT64, ir.DataType.BOOL)
    )
    first = editor.make("Identity", [going], "going")
    if len(body):
        body[0].prepend(first)
    else:
        body.append(first)
    slices = [body.inputs.pop(states) for _ in range(scanned)]
    for source, old, axis, back in zip(scan.inputs[states:], slices, axes, backwards, strict=True):
        index = step
        if back:
            last = editor.constant("last", np.int64(-1))
            index = editor.before(first, "Sub", [last, step], "index")
        editor.replace(old, editor.before(first, "Gather", [source, index], "slice", axis=axis))
    while len(body.outputs) > states:
        body.outputs.pop()
    body.inputs.insert(0, going)
    body.inputs.insert(0, step)
    body.outputs.insert(0, first.outputs[0])

    shape = editor.before(scan, "Shape", [scan.inputs[states]], "shape")
    axis_index = editor.constant("axis", np.int64(axes[0]))
    steps = editor.before(scan, "Gather", [shape, axis_index], "steps")
    inputs = [steps, editor.constant("always", np.bool_(True)), *scan.inputs[:states]]
    loop = editor.make("Loop", inputs, "shadow", states, body=body)
    scan.prepend(loop)
    return loop
