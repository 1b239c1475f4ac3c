"""Full-range int8 weights give wrong sums on an x86 CPU without VNNI."""

import functools

import numpy as np
import onnx.parser
import onnx_ir as ir
import onnxruntime as ort

from quantcli.graph.session import Session

_INPUTS = 64
_PRODUCT = """<ir_version: 8, opset_import: ["": 17]>
product (uint8[n, k] x, int8[k, m] w) => (int32[n, m] y) { y = MatMulInteger(x, w) }"""


@functools.cache
def cpu_saturates() -> bool:
    session = Session(ir.from_proto(onnx.parser.parse_model(_PRODUCT)), "the CPU test", threads=1)
    feed = {"x": np.full((4, _INPUTS), 255, np.uint8), "w": np.full((_INPUTS, 4), 127, np.int8)}
    return bool((session.run(feed)["y"] != 255 * 127 * _INPUTS).any())


def exact_products(options: ort.SessionOptions) -> None:
    """Slower kernels that give a VNNI CPU's results. Elsewhere it changes nothing."""
    options.add_session_config_entry("session.x64quantprecision", "1")
