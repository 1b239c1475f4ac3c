"""Join a decoder's two files under one If, as Optimum merges them, and part them again.

Joined, the two share each weight, which is then rounded once for both.
"""

import hashlib
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, all_values, inherit, name_of, remove_unused
from quantcli.graph.load import Source
from quantcli.graph.prepare import normalize
from quantcli.graph.storage import byte_chunks

USE_CACHE = "use_cache_branch"
_IF = "decoder"


def join_branches(first: Source, cached: Source) -> ir.Model:
    """The outputs are those of `first`. One that `cached` lacks is empty on its branch."""
    parts = normalize(first), normalize(cached)
    taken = {name_of(value) for part in parts for value in all_values(part)}
    switch = ir.val(USE_CACHE, ir.DataType.BOOL, [1])
    inputs: dict[str, ir.Value] = {}
    weights: dict[Hashable, ir.Value] = {}
    outputs = [ir.Value(name=v.name, type=v.type) for v in parts[0].graph.outputs]
    for part in parts:
        graph = part.graph
        for value in graph.inputs:
            outer = ir.Value(name=value.name, type=value.type, shape=value.shape)
            value.replace_all_uses_with(inputs.setdefault(name_of(value), outer))
        graph.inputs.clear()
        _hoist_weights(graph, weights, taken)
        own = {value.name: value for value in graph.outputs}
        graph.outputs[:] = [own.get(v.name) or _empty(graph, v) for v in outputs]
        for value in graph.outputs:
            value.name = _unused(name_of(value), taken)
    branches = {"else_branch": parts[0].graph, "then_branch": parts[1].graph}
    joined = ir.Graph(
        [*inputs.values(), switch],
        outputs,
        nodes=[ir.node("If", [switch], branches, outputs=outputs, name=_IF)],
        initializers=list(weights.values()),
        opset_imports={**parts[1].opset_imports, **parts[0].opset_imports},
        name=parts[0].graph.name,
    )
    return ir.Model(joined, ir_version=max(part.ir_version for part in parts))


def branching_node(model: ir.Model) -> ir.Node | None:
    """The If that chooses between a decoder's first step and its cached steps."""
    for node in model.graph:
        if node.op_type == "If" and node.inputs[0] and node.inputs[0].name == USE_CACHE:
            return node
    return None


def take_branch(joined: ir.Model, original: ir.Model, cached: bool) -> ir.Model:
    """One branch as a model of its own, with the inputs and outputs of `original`."""
    model = joined.clone()
    graph = model.graph
    editor = Editor(model)
    switch = branching_node(model)
    assert switch
    branch = switch.attributes["then_branch" if cached else "else_branch"].as_graph()
    nodes = list(branch)
    results = list(branch.outputs)
    constants = dict(branch.initializers)
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    graph.initializers.update(constants)
    switch.prepend(nodes)
    for outer, result in zip(switch.outputs, results, strict=True):
        editor.replace(outer, result)
    for node in (
        switch.attributes["else_branch" if cached else "then_branch"].as_graph().all_nodes()
    ):
        node.resize_inputs(0)  # or its weights would still seem to be in use
    graph.remove(switch, safe=True)
    for ports, wanted in (
        (graph.outputs, original.graph.outputs),
        (graph.inputs, original.graph.inputs),
    ):
        by_name = {v.name: v for v in ports}
        wanted_ports = [v for v in wanted if v.const_value is None]
        ports[:] = [by_name[value.name] for value in wanted_ports]
        for value, model_port in zip(ports, wanted_ports, strict=True):
            value.shape = model_port.shape
    remove_unused(model)
    model.metadata_props.update(original.metadata_props)
    return model


def _hoist_weights(graph: ir.Graph, weights: dict[Hashable, ir.Value], taken: set[str]) -> None:
    """Exporters number their weights anew in each file, so they are matched by content."""
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is None or len(tensor.shape) < 2 or not tensor.dtype.is_floating_point():
            continue
        digest = hashlib.sha256()
        for chunk in byte_chunks(tensor):
            digest.update(chunk)
        key = tensor.dtype, tensor.shape.numpy(), digest.digest()
        if key not in weights:
            weights[key] = ir.val(_unused(name, taken), const_value=tensor)
        inherit(weights[key], value)
        value.replace_all_uses_with(weights[key])
        del graph.initializers[name]


def _empty(graph: ir.Graph, like: ir.Value) -> ir.Value:
    tensor = ir.tensor(np.zeros((0, 0, 0, 0), (like.dtype or ir.DataType.FLOAT).numpy()))
    result = ir.Value(name=like.name, type=like.type)
    graph.append(ir.node("Constant", [], {"value": tensor}, outputs=[result]))
    return result


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
