"""Profiles over the one planner. A new target is one file here."""

from dataclasses import replace

from quantcli.config.quantization import ONNX_RUNTIME_TARGETS, QuantizationSettings, TargetName
from quantcli.numerics.affine import absmax_fp8
from quantcli.numerics.formats import INT8_BLOCK, INT8_TOKEN, Q8_0
from quantcli.planning.target import Target
from quantcli.planning.targets import openvino, ort, qnn, tensorrt
from quantcli.runtimes.ort.releases import EIGHT_BIT_BLOCKS

TARGETS: dict[TargetName, Target] = {
    "ort-cpu": ort.CPU,
    "ort-vnni": ort.VNNI,
    "tensorrt": tensorrt.TARGET,
    "openvino": openvino.TARGET,
    "qnn": qnn.TARGET,
}


def target_of(config: QuantizationSettings) -> Target:
    """The profile, changed for FP8 or for an older ONNX Runtime."""
    target, oldest = TARGETS[config.target], config.oldest_release
    if "fp8" in config.precisions:
        return replace(target, affine=lambda span, inside: absmax_fp8(span), wide_activations=True)
    if oldest and oldest < EIGHT_BIT_BLOCKS and config.target in ONNX_RUNTIME_TARGETS:
        return replace(target, substitutes={INT8_BLOCK: INT8_TOKEN, Q8_0: INT8_TOKEN})
    return target
