"""Compute only the token that a classifier reads, from the last attention on.

A head that takes the first or last token throws the others away, and the layers between the last
attention and the head treat each token alone. Picking the token before them gives the same result.
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, add_stand_in, constant, is_constant, name_of, rank, scalar
from quantcli.graph.layers import layer_of
from quantcli.graph.operators import Trait, op_name, operator_of

_RANK = 3  # [batch, tokens, channels]
_TOKEN_AXIS = 1
_TO_THE_END = np.iinfo(np.int64).max


def pick_tokens_early(model: ir.Model) -> None:
    editor = Editor(model)
    for pick in [node for node in model.graph if _picks_an_end(node)]:
        region = _read_only_by(pick)
        if any(map(layer_of, region)):
            _narrow(editor, pick, region)


def _picks_an_end(node: ir.Node) -> bool:
    """The first and last token exist in an operand that broadcasts over tokens, too."""
    if op_name(node) != "Gather" or node.inputs[0] is None or rank(node.inputs[0]) != _RANK:
        return False
    along_tokens = node.attributes.get_int("axis", 0) % _RANK == _TOKEN_AXIS
    return along_tokens and scalar(node.inputs[1]) in (0, -1)


def _read_only_by(pick: ir.Node) -> list[ir.Node]:
    """The nodes that treat each token alone, and whose results lead nowhere but to `pick`."""
    assert pick.graph is not None
    found = {pick: None}
    for node in reversed(pick.graph):
        readers = [reader for value in node.outputs for reader in value.consumers()]
        private = readers and not any(value.is_graph_output() for value in node.outputs)
        if private and all(reader in found for reader in readers) and _by_token(node):
            found[node] = None
    return list(found)[:0:-1]


def _by_token(node: ir.Node) -> bool:
    operands = [value for value in node.inputs if value is not None]
    if len(node.outputs) != 1 or not operands:
        return False
    if op_name(node) == "MatMul":
        return layer_of(node) is not None and rank(operands[0]) == _RANK
    if op_name(node) == "ReduceMean":
        given = constant(operands[1]) if len(operands) > 1 else node.attributes.get_ints("axes")
        alone = (
            given is not None
            and list(given) == [-1]
            and node.attributes.get_int("keepdims", 1) == 1
        )
    else:
        alone = Trait.BY_TOKEN in operator_of(node).traits and node.attributes.get_int(
            "axis", -1
        ) in (-1, _RANK - 1)
    return alone and all(rank(v) in ((0, 1) if is_constant(v) else (_RANK,)) for v in operands)


def _narrow(editor: Editor, pick: ir.Node, region: list[ir.Node]) -> None:
    """`pick` stays, and takes the one token that is left."""
    bounds = (0, 1) if scalar(pick.inputs[1]) == 0 else (-1, _TO_THE_END)
    narrowed = {node.outputs[0]: node.outputs[0] for node in region}
    for node in region:
        for index, value in enumerate(node.inputs):
            if value is None or rank(value) != _RANK:
                continue
            if value not in narrowed:
                step = editor.steps(node, f"{name_of(value)}_picked")
                picked = step("Slice", value, *(np.array([n]) for n in (*bounds, _TOKEN_AXIS)))
                picked.type = value.type
                picked.shape = value.shape
                narrowed[value] = picked
            node.replace_input_with(index, narrowed[value])
    for source, picked in narrowed.items():
        add_stand_in(picked, source)
        batch, _, channels = source.shape or (None,) * _RANK
        picked.shape = ir.Shape([batch, 1, channels])
        if picked is source:
            picked.name = editor.unique(f"{name_of(source)}_picked")
