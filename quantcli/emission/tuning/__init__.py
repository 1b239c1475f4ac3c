"""Patterns that ONNX Runtime's CPU kernels run faster, put in once the QDQ pairs are in place."""

from quantcli.emission.tuning.attention import transpose_keys_in_product
from quantcli.emission.tuning.depthwise import widen_depthwise
from quantcli.emission.tuning.hard_gates import hard_sigmoid_on_integers, hard_swish_on_integers
from quantcli.emission.tuning.joins import join_integers
from quantcli.emission.tuning.pointwise import pointwise_as_product
from quantcli.emission.tuning.pooling import pool_channels_last
from quantcli.emission.tuning.prelu import spell_out_prelu
from quantcli.emission.tuning.scalars import fold_scalar
from quantcli.emission.tuning.softmax import flatten_softmax
from quantcli.emission.tuning.stem import tune_stem
from quantcli.emission.tuning.subpixel import transposed_as_convolution
from quantcli.emission.tuning.upsampling import upsample_by_tiling
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import op_name
from quantcli.planning.plan import Plan, QdqPatterns

# The kernel before them can do their work. They go last to first, so that a chain collapses.
_INTO_KERNEL = {"Add": fold_scalar, "HardSigmoid": hard_sigmoid_on_integers, "Mul": fold_scalar}
_ON_INTEGERS = {
    "Conv": tune_stem,
    "ConvTranspose": transposed_as_convolution,
    "HardSwish": hard_swish_on_integers,
    "Resize": upsample_by_tiling,
}
_IN_FLOAT = {"PRelu": spell_out_prelu, "Softmax": flatten_softmax}


def tune(editor: Editor, plan: Plan) -> None:
    if not any(choice.format.ranges for choice in plan.layers.values()):
        return  # a model whose weights are only stored small keeps its nodes
    for node in list(editor.model.graph.all_nodes()):
        if name_of(node) in plan.integer_nodes and op_name(node) == "Conv":
            widen_depthwise(editor, node, plan.integer_nodes)
        elif join := plan.joins.get(name_of(node.outputs[0])):
            join_integers(editor, node, join)
    for node in reversed(list(editor.model.graph.all_nodes())):
        if name_of(node) in plan.integer_nodes and (merge := _INTO_KERNEL.get(op_name(node))):
            merge(editor, node, plan.wiring.absorbed)
    for node in list(editor.model.graph.all_nodes()):
        rewrites = _ON_INTEGERS if name_of(node) in plan.integer_nodes else _IN_FLOAT
        if rewrite := rewrites.get(op_name(node)):
            rewrite(editor, node)
    _spell_out(editor, plan.patterns)


def _spell_out(editor: Editor, patterns: QdqPatterns) -> None:
    """In the runtime's own operators, where QDQ cannot say what is wanted."""
    for node in list(editor.model.graph.all_nodes()):
        if name_of(node) in patterns.float_results:
            pointwise_as_product(editor, node)
        elif name_of(node) in patterns.lone_pools:
            pool_channels_last(editor, node)
        elif patterns.transposes_keys and op_name(node) == "MatMul":
            transpose_keys_in_product(editor, node)
