"""TensorRT's explicit quantization: symmetric int8 on the inputs of layers and residual sums."""

from quantcli.numerics.affine import symmetric
from quantcli.planning.target import Target
from quantcli.planning.targets.ort import without_saturation
from quantcli.planning.wiring import wire_inputs

TARGET = Target(
    wire=wire_inputs,
    affine=lambda span, inside: symmetric(span),
    # ONNX Runtime's CPU kernels judge the model, and run whatever TensorRT hands back.
    limit=without_saturation,
    transposes_integers=False,
)
