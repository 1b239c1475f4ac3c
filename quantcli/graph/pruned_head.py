"""A decoder whose head scores only the last token is quantized as if it scored them all.

Or else the head would be fitted to one row a sample, and a search would judge by one token.
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, producer, remove_unused
from quantcli.graph.operators import op_name

_PICK = "last_token"  # the name of the Slice that stands for the pruning
_SEQUENCE_AXIS = 1
_END = np.iinfo(np.int64).max
# What may lie between the picked token and the logits, with the token on its first input.
_HEAD = ("MatMul", "Add", "Cast", "Div", "Mul", "Tanh")


def scoring_every_token(model: ir.Model) -> ir.Model | None:
    """A copy that gives logits at every position; None if its head is not pruned."""
    if _pruning(model) is None:
        return None
    model = model.clone()
    nodes = _pruning(model)
    assert nodes is not None
    *head, unsqueeze, gather = nodes
    editor = Editor(model)
    bounds = (editor.constant(_PICK, np.array([x])) for x in (0, _END, _SEQUENCE_AXIS))
    everything = editor.make("Slice", [gather.inputs[0], *bounds], f"{_PICK}_rows")
    everything.name = _PICK
    everything.outputs[0].type = unsqueeze.outputs[0].type
    unsqueeze.prepend(everything)
    head[-1].replace_input_with(0, everything.outputs[0])
    logits, *inner = (node.outputs[0] for node in head)
    for value in inner:
        value.shape = None
    if logits.shape is not None:
        logits.shape = ir.Shape([logits.shape[0], None, logits.shape[-1]])
    remove_unused(model)
    return model


def prune_again(model: ir.Model, source: ir.Model) -> None:
    """`model` was made from `scoring_every_token(source)`."""
    Editor(model).set_input(model.graph.node(_PICK), 1, np.array([-1]), "start")
    for output, declared in zip(model.graph.outputs, source.graph.outputs, strict=True):
        output.shape = declared.shape
    remove_unused(model)


def _pruning(model: ir.Model) -> list[ir.Node] | None:
    """The nodes from the logits back to the Gather that picks the last token."""
    value = next((output for output in model.graph.outputs if output.name == "logits"), None)
    head = []
    while value is not None and (node := value.producer()) and op_name(node) in _HEAD:
        head.append(node)
        value = node.inputs[0]
    unsqueeze = producer(value, "Unsqueeze")
    gather = producer(unsqueeze.inputs[0], "Gather") if unsqueeze else None
    if not (head and unsqueeze and gather) or any(name_of(x) == _PICK for x in model.graph):
        return None
    axes = unsqueeze.inputs[1] if len(unsqueeze.inputs) > 1 else None
    picks_last = gather.attributes.get_int("axis", 0) == _SEQUENCE_AXIS
    picks_last = picks_last and _stated(gather.inputs[1]) == -1
    return [*head, unsqueeze, gather] if picks_last and _stated(axes) == [_SEQUENCE_AXIS] else None


def _stated(value: ir.Value | None) -> object:
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy().tolist()
