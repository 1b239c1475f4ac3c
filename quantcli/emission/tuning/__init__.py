"""Forms that ONNX Runtime's CPU kernels run faster, put in once the QDQ pairs are in place."""

from quantcli.emission.tuning.hard_swish import hard_swish_on_integers
from quantcli.emission.tuning.scalars import fold_scalar
from quantcli.emission.tuning.softmax import flatten_softmax
from quantcli.emission.tuning.stem import pad_stem
from quantcli.emission.tuning.subpixel import transposed_as_convolution
from quantcli.emission.tuning.upsampling import upsample_by_tiling
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import op_name
from quantcli.planning.plan import Plan

_ON_INTEGERS = {
    "Conv": pad_stem,
    "ConvTranspose": transposed_as_convolution,
    "HardSwish": hard_swish_on_integers,
    "Resize": upsample_by_tiling,
}
_IN_FLOAT = {"Softmax": flatten_softmax}


def tune(editor: Editor, plan: Plan) -> None:
    if not any(choice.format.ranges for choice in plan.layers.values()):
        return  # a model whose weights are only stored small keeps its nodes
    for node in reversed(list(editor.model.graph.all_nodes())):
        if name_of(node) in plan.integer_nodes and op_name(node) in ("Add", "Mul"):
            fold_scalar(editor, node, plan.wiring.absorbed)
    for node in list(editor.model.graph.all_nodes()):
        rewrites = _ON_INTEGERS if name_of(node) in plan.integer_nodes else _IN_FLOAT
        if rewrite := rewrites.get(op_name(node)):
            rewrite(editor, node)
