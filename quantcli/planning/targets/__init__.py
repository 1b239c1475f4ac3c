"""One file a target, each with a `TARGET`. `config/targets.py` lists them."""

from dataclasses import replace
from importlib import import_module

from quantcli.config import Config
from quantcli.config.quantization import QuantizationSettings
from quantcli.config.targets import TARGETS
from quantcli.numerics.affine import absmax_fp8
from quantcli.numerics.formats import INT8_BLOCK, INT8_TOKEN, Q8_0
from quantcli.planning.target import Target
from quantcli.runtimes.ort.releases import EIGHT_BIT_BLOCKS
from quantcli.runtimes.target_runtime import TargetRuntime


def target_of(config: QuantizationSettings) -> Target:
    """The one that the settings name, changed for FP8 or for an older ONNX Runtime."""
    module = import_module(f"{__name__}.{config.target.replace('-', '_')}")
    target: Target = replace(module.TARGET, **TARGETS[config.target]._asdict())
    if "fp8" in config.precisions:
        return replace(target, affine=lambda span, inside: absmax_fp8(span), wide_activations=True)
    if config.oldest_release and config.oldest_release < EIGHT_BIT_BLOCKS:
        return replace(target, substitutes={INT8_BLOCK: INT8_TOKEN, Q8_0: INT8_TOKEN})
    return target


def runtime_of(config: Config, provider: str = "cpu") -> TargetRuntime:
    """Where the target's models are judged."""
    in_half = config.float_type == "fp16"
    return target_of(config).runtime(provider, config.threads, computes_in_half=in_half)
