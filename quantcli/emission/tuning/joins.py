"""Write a Concat that `planning/joins.py` chose as a plain copy of integers."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, producer
from quantcli.planning.plan import Join


def join_integers(editor: Editor, reader: ir.Node, join: Join) -> None:
    """`reader` is the DQ after the Concat's Q."""
    rounding = producer(reader.inputs[0], "QuantizeLinear")
    concat = producer(rounding.inputs[0], "Concat") if rounding else None
    assert concat is not None
    parts = [producer(part, "DequantizeLinear") for part in concat.inputs]
    result = reader.outputs[0]
    step = editor.steps(reader, f"{name_of(result)}_joined")
    integers = step("Concat", *(part.inputs[0] for part in parts if part), axis=1)
    # Its values are no longer the source tensor's, so it does not take that name.
    joined = step("DequantizeLinear", integers, np.float32(join.affine.scale), np.uint8(0))
    result.replace_all_uses_with(joined)
