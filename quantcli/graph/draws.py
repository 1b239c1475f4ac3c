"""Give random operators fixed draws, so that two models differ only by their quantization."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from quantcli.graph.edit import Editor
from quantcli.graph.operators import Trait, has
from quantcli.graph.prepare.opset import opset_of

_DRAWS = 65521  # a prime, so that the draws do not repeat along any axis
_STRIDES = (1, 40493, 27139)  # through the draws, from the last axis back
_OUTER_STRIDE = 19838
_INTEGER_MAX_OPSET = 12
_ALLOWZERO_OPSET = 14


def is_random(model: ir.Model) -> bool:
    return any(_random_nodes(model))


def with_fixed_draws(model: ir.Model) -> ir.Model:
    """A copy that gives the same outputs on every run, or the model itself if it already does."""
    if not is_random(model):
        return model
    model = model.clone()
    InlinePass()(model)
    editor = Editor(model)
    for node in list(_random_nodes(model)):
        if node.op_type.startswith("Random") and opset_of(model) >= _INTEGER_MAX_OPSET:
            _look_up_draws(editor, node)
        else:  # a seed repeats the draws of each session, though not those of each run
            seed = (
                ir.AttrInt64("seed", 0) if node.op_type == "Dropout" else ir.AttrFloat32("seed", 0)
            )
            node.attributes.add(seed)
    return model


def _random_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for node in graph.all_nodes():
            only_trains = node.op_type == "Dropout" and not any(node.inputs[2:])
            if has(node, Trait.RANDOM) and not only_trains:
                yield node


def _look_up_draws(editor: Editor, node: ir.Node) -> None:
    """Every node reads the same table, because two models need not list their nodes alike."""
    number = node.attributes.get_float
    generator = np.random.default_rng(0)
    if "Normal" in node.op_type:
        draws = generator.normal(number("mean", 0.0), number("scale", 1.0), _DRAWS)
    else:
        draws = generator.uniform(number("low", 0.0), number("high", 1.0), _DRAWS)

    def step(op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [v if isinstance(v, ir.Value) else editor.constant("draws", v) for v in inputs]
        return editor.before(node, op, values, "draws", **attributes)

    like = node.inputs[0] if node.inputs else None
    shape = (
        step("Shape", like) if like else np.array(node.attributes.get_ints("shape", ()), np.int64)
    )
    rest = step("Range", np.int64(0), step("Size", step("ConstantOfShape", shape)), np.int64(1))
    # A draw goes by its position along each axis, so a clip that is one frame longer in the other
    # model still gets the same noise.
    sizes = step("Concat", np.ones(len(_STRIDES), np.int64), shape, axis=0)
    places: Any = np.int64(0)
    for axis, stride in enumerate(_STRIDES, 1):
        size = step("Max", step("Gather", sizes, np.int64(-axis)), np.int64(1))
        places = step("Add", places, step("Mul", step("Mod", rest, size), np.int64(stride)))
        rest = step("Div", rest, size)
    places = step(
        "Mod", step("Add", places, step("Mul", rest, np.int64(_OUTER_STRIDE))), np.int64(_DRAWS)
    )
    empty_too = {"allowzero": 1} if opset_of(editor.model) >= _ALLOWZERO_OPSET else {}
    values = step("Reshape", step("Gather", draws.astype(np.float32), places), shape, **empty_too)
    dtype = node.attributes.get_int("dtype") or (like and like.dtype) or ir.DataType.FLOAT
    editor.replace(node.outputs[0], step("Cast", values, to=int(dtype)))
    assert node.graph is not None
    node.graph.remove(node, safe=True)
