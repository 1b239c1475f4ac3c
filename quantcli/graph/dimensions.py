"""Fix a model's free dimensions, or free its fixed ones."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir

from quantcli.graph.edit import name_of
from quantcli.graph.prepare.shapes import forget_shapes

Shape: TypeAlias = Sequence[int | str | None]

_REFITTED = "quantcli.refitted"


def set_input_shapes(model: ir.Model, shapes: Mapping[str, Shape]) -> None:
    """The outputs' sizes are forgotten, since they may follow the inputs'."""
    for port in model.graph.inputs:
        if (shape := shapes.get(name_of(port))) is not None:
            before = list(port.shape or [None] * len(shape))
            changed = (axis for axis, size in enumerate(shape) if size != before[axis])
            port.meta[_REFITTED] = {axis for axis in changed if isinstance(shape[axis], int)}
            port.shape = ir.Shape(shape)
    forget_shapes(model)
    for port in model.graph.outputs:
        if port.shape is not None and port.producer() is not None:
            port.shape = ir.Shape([None] * len(port.shape))


def refitted_axes(model: ir.Model) -> dict[str, set[int]]:
    """The axes of each input that were given a size, which the data need not have."""
    return {name_of(v): v.meta[_REFITTED] for v in model.graph.inputs if v.meta.get(_REFITTED)}
