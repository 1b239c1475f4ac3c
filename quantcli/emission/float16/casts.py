"""Move tensors between float32 and a 16-bit type, with as few Casts as can be."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, is_constant, is_optional_input, name_of, producer
from quantcli.graph.operators import Trait, has
from quantcli.graph.storage import converted

FLOAT = ir.TensorType(ir.DataType.FLOAT)
_SUFFIXES = {ir.DataType.FLOAT: "fp32", ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
_LEAST_SCALE = 2**-24


class Casts:
    """Each tensor in the other type, made once for each graph that reads it."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._made: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def of(self, value: ir.Value, wanted: ir.TensorType, reader: ir.Node) -> ir.Value:
        if value.type == wanted:
            return value
        fixed = is_constant(value) and not is_optional_input(value)
        key = value, value.graph if fixed else reader.graph
        if key not in self._made and fixed:
            self._made[key] = self._constant(value, wanted.dtype)
        elif key not in self._made:
            self._made[key] = self._cast(value, wanted, reader)
        return self._made[key]

    def _constant(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        assert value.const_value is not None and isinstance(value.graph, ir.Graph)
        content = converted(value.const_value, dtype)
        if any(has(node, Trait.QDQ) and index == 1 for node, index in value.uses()):
            # A dead channel's scale may be tiny, and must stay above zero.
            least = np.array(_LEAST_SCALE, dtype.numpy())
            content = ir.Tensor(np.asarray(np.maximum(content.numpy(), least)))
        return self._editor.constant(f"{name_of(value)}_{_SUFFIXES[dtype]}", content, value.graph)

    def _cast(self, value: ir.Value, wanted: ir.TensorType, reader: ir.Node) -> ir.Value:
        widening = producer(value, "Cast") if wanted != FLOAT else None
        source = (widening.inputs[0] if widening else None) or value
        if source.type != wanted:
            name = f"{name_of(value)}_{_SUFFIXES[wanted.dtype]}"
            source = self._editor.before(reader, "Cast", [source], name, to=wanted.dtype)
            source.type = wanted
        return source
