"""Attention mixes positions but not channels, so a rescaling of its values passes through it."""

import onnx_ir as ir

from quantcli.graph.edit import producer

_HEADS_FIRST = (0, 2, 1, 3)
# From the joined heads back to the values: each node, and the input to follow.
_PATH = (("Reshape", 0), ("Transpose", 0), ("MatMul", 1), ("Transpose", 0), ("Reshape", 0))


def path_to_values(result: ir.Value) -> list[ir.Value] | None:
    """The tensors from attention's `result` back to its values, if nothing else reads them."""
    path = [result]
    for op, index in _PATH:
        node = producer(path[-1], op)
        source = node.inputs[index] if node is not None else None
        if node is None or source is None:
            return None
        if op == "Transpose" and tuple(node.attributes.get_ints("perm", ())) != _HEADS_FIRST:
            return None
        readers = [reader for reader in path[-1].consumers() if reader.op_type != "Shape"]
        if len(path) > 1 and (len(readers) > 1 or path[-1].is_graph_output()):
            return None
        path.append(source)
    return path[1:]
