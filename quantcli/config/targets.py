"""The list of targets. Each is defined in the file of its name in `planning/targets/`.

A line holds only what `Config` checks, since settings are read before NumPy or ONNX is imported.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

GGML_NAMES = ("q4_0", "q4_1", "q8_0")
_PORTABLE = ("float32", "fp16", "int8", "int8-weights")
_IN_ONNX_RUNTIME = (*_PORTABLE, "int8-dynamic", "int8-token", "int8-block", "int4", *GGML_NAMES)


class Listing(NamedTuple):
    formats: tuple[str, ...]  # that it has kernels for
    in_onnx_runtime: bool = False  # its models are for ONNX Runtime's CPU provider


TARGETS = {
    "ort-cpu": Listing(_IN_ONNX_RUNTIME, in_onnx_runtime=True),
    "ort-vnni": Listing(_IN_ONNX_RUNTIME, in_onnx_runtime=True),
    "tensorrt": Listing((*_PORTABLE, "fp8", "int4")),
    "openvino": Listing(_PORTABLE),
    "qnn": Listing((*_PORTABLE, "uint16")),
}

if TYPE_CHECKING:
    TargetName: TypeAlias = str
else:
    TargetName = Literal[tuple(TARGETS)]
