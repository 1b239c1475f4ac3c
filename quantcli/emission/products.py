"""Put other nodes in the place of a MatMul or a Gemm."""

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of


def replace_product(editor: Editor, node: ir.Node, chain: list[ir.Node]) -> None:
    """The first of `chain` takes the node's name. A Gemm's bias becomes an Add."""
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        inputs = [chain[-1].outputs[0], node.inputs[2]]
        chain = [*chain, editor.make("Add", inputs, f"{name_of(node.outputs[0])}_biased")]
    node.prepend(chain)
    editor.replace(node.outputs[0], chain[-1].outputs[0])
    assert node.graph is not None
    node.graph.remove(node, safe=True)
    chain[0].name = node.name
