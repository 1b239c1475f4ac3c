"""Make inner tensors outputs of a model. One inside If, Loop or Scan comes out as a sequence."""

from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, all_values, name_of


def expose(model: ir.Model, names: Collection[str]) -> tuple[ir.Model, dict[str, str]]:
    """A copy with more outputs, and the output that carries each name. Inputs need none."""
    model = model.clone()
    editor, outputs = Editor(model), {}
    for node in list(model.graph.all_nodes())[::-1]:
        if node.op_type == "Scan" and any(name in names for name in _inner_names(node)):
            _shadow_scan(editor, node)
    # Where a Scan's body has a copy, the copy comes later and so wins.
    values = {name_of(value): value for value in all_values(model) if value.name in names}
    owners = {graph: node for node in model.graph.all_nodes() for graph in _subgraphs(node)}
    for name, value in values.items():
        if value.graph is not model.graph:
            value = _collect(editor, value, owners)
        elif value.is_graph_input():
            continue
        if not value.is_graph_output():
            model.graph.outputs.append(value)
        outputs[name] = name_of(value)
    return model, outputs


def _subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    return (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)


def _inner_names(node: ir.Node) -> Iterator[str]:
    for graph in _subgraphs(node):
        yield from map(name_of, graph.inputs)
        yield from (name_of(value) for inner in graph.all_nodes() for value in inner.outputs)


def _collect(editor: Editor, value: ir.Value, owners: dict[ir.Graph, ir.Node]) -> ir.Value:
    """Thread a sequence from the main graph down to `value` and back."""
    dtype = value.dtype or ir.DataType.FLOAT
    kind = ir.SequenceType(ir.TensorType(dtype))
    path: list[ir.Graph] = []
    graph = value.graph
    while isinstance(graph, ir.Graph) and graph in owners:
        path.insert(0, graph)
        graph = owners[graph].graph

    def append(graph: ir.Graph, op: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        node = editor.make(op, inputs, "monitored", 1, **attributes)
        graph.append(node)
        node.outputs[0].type = None if op == "Cast" else kind
        return node.outputs[0]

    def descend(depth: int, sequence: ir.Value) -> ir.Value:
        if depth == len(path):
            return append(
                path[-1], "SequenceInsert", sequence, append(path[-1], "Cast", value, to=dtype)
            )
        graph, owner = path[depth], owners[path[depth]]
        if owner.op_type == "If":
            for branch in _subgraphs(owner):
                taken = branch is graph
                branch.outputs.append(
                    descend(depth + 1, sequence) if taken else append(branch, "Identity", sequence)
                )
            return _insert_output(editor, owner, len(owner.outputs), kind)
        carried = len(owner.inputs) - 2
        owner.resize_inputs(carried + 3)
        owner.replace_input_with(carried + 2, sequence)
        graph.inputs.append(ir.Value(name=editor.unique("monitored"), type=kind))
        graph.outputs.insert(carried + 1, descend(depth + 1, graph.inputs[-1]))
        return _insert_output(editor, owner, carried, kind)

    result = descend(
        0, editor.before(editor.model.graph[0], "SequenceEmpty", [], "none", dtype=dtype)
    )
    # A Loop's new output went in among the others, so its node is a new one.
    owners.update({g: node for node in editor.model.graph.all_nodes() for g in _subgraphs(node)})
    return result


def _insert_output(editor: Editor, node: ir.Node, index: int, kind: ir.TypeProtocol) -> ir.Value:
    grown = editor.make(node.op_type, node.inputs, "monitored", len(node.outputs) + 1)
    grown.attributes.update(node.attributes)
    node.prepend(grown)
    others = [*grown.outputs[:index], *grown.outputs[index + 1 :]]
    for old, new in zip(node.outputs, others, strict=True):
        editor.replace(old, new)
    assert node.graph is not None
    node.graph.remove(node, safe=True)
    grown.outputs[index].type = kind
    return grown.outputs[index]


def _shadow_scan(editor: Editor, scan: ir.Node) -> None:
    """A Scan cannot carry a sequence, so a Loop beside it runs the same body."""
    body = scan.attributes["body"].as_graph().clone(allow_outer_scope_values=True)
    scanned = scan.attributes["num_scan_inputs"].as_int()
    states = len(scan.inputs) - scanned
    axes = scan.attributes.get_ints("scan_input_axes", [0] * scanned)
    backwards = scan.attributes.get_ints("scan_input_directions", [0] * scanned)
    step, going = (
        ir.Value(name=editor.unique("step"), type=ir.TensorType(dtype), shape=ir.Shape([]))
        for dtype in (ir.DataType.INT64, ir.DataType.BOOL)
    )
    first, slices = body[0], list(body.inputs[states:])
    del body.inputs[states:]
    body.inputs.insert(0, going)
    body.inputs.insert(0, step)
    last = editor.constant("last", np.int64(-1))
    for source, old, axis, back in zip(scan.inputs[states:], slices, axes, backwards, strict=True):
        index = editor.before(first, "Sub", [last, step], "index") if back else step
        editor.replace(old, editor.before(first, "Gather", [source, index], "slice", axis=axis))
    del body.outputs[states:]
    body.outputs.insert(0, editor.before(first, "Identity", [going], "going"))
    shape = editor.before(scan, "Shape", [scan.inputs[states]], "shape")
    steps = editor.before(
        scan, "Gather", [shape, editor.constant("axis", np.int64(axes[0]))], "steps"
    )
    inputs = [steps, editor.constant("always", np.bool_(True)), *scan.inputs[:states]]
    scan.append(editor.make("Loop", inputs, "shadow", states, body=body))
