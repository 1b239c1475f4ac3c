"""An integer MaxPool with its channels last, also where no integer convolution leads to it.

With channels first, the runtime pools integers one at a time, ten to twenty times more slowly.
"""

import onnx_ir as ir

from quantcli.emission.tuning.pointwise import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from quantcli.graph.edit import Editor, name_of, producer
from quantcli.graph.operators import CONTRIB

_SETTINGS = ("auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides")


def pool_channels_last(editor: Editor, pool: ir.Node) -> None:
    data = producer(pool.inputs[0], "DequantizeLinear")
    if data is None or len(pool.attributes.get_ints("kernel_shape", ())) != 2:
        return
    step = editor.steps(pool, f"{name_of(pool.outputs[0])}_channels_last")
    settings = {name: pool.attributes[name].value for name in _SETTINGS if name in pool.attributes}
    rows = step("Transpose", data.inputs[0], perm=TO_CHANNELS_LAST)
    pooled = step(f"{CONTRIB}.NhwcMaxPool", rows, **settings)
    planes = step("Transpose", pooled, perm=TO_CHANNELS_FIRST)
    editor.replace(pool.outputs[0], step("DequantizeLinear", planes, *data.inputs[1:]))
