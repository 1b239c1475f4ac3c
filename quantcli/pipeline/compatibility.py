"""Keep a model within what its runtime takes: the opset, the IR version and --oldest-runtime."""

import onnx
import onnx_ir as ir

from quantcli.config.quantization import QuantizationSettings
from quantcli.errors import InputError
from quantcli.graph.load import Source
from quantcli.graph.prepare import Opsets
from quantcli.planning.targets import target_of
from quantcli.runtimes.ort.releases import (
    EIGHT_BIT_BLOCKS,
    FOUR_BIT_BLOCKS,
    drop_needless_demands,
    needs,
    newest_opset,
    release_text,
)

_TYPES_OPSET = 19  # from this on, Q and DQ take float16 and FP8
_BLOCKS_OPSET = 21  # and from this, blocks of 4 bits
_FIRST_WITH = {
    "int4": FOUR_BIT_BLOCKS,
    "q4_0": FOUR_BIT_BLOCKS,
    "q4_1": FOUR_BIT_BLOCKS,
    "q8_0": EIGHT_BIT_BLOCKS,
}


def opsets_for(config: QuantizationSettings) -> Opsets:
    """It refuses a format that --oldest-runtime rules out, before any work is done."""
    precisions = config.precisions
    oldest = config.oldest_release
    standard_only = not target_of(config).in_onnx_runtime  # it has no contrib operators
    if standard_only and "int4" in precisions:
        return Opsets(_BLOCKS_OPSET, why="int4")
    if "fp8" in precisions:
        return Opsets(_TYPES_OPSET, why="fp8")
    if standard_only and config.float_type == "fp16":
        return Opsets(_TYPES_OPSET, why="--float-type")
    if oldest is None:
        return Opsets()
    for precision in precisions:
        if (first := _FIRST_WITH.get(precision, oldest)) > oldest:
            raise InputError(
                f"--oldest-runtime {config.oldest_runtime}: {precision} needs ONNX Runtime "
                f"{release_text(first)}. Use --weights int8, or a later runtime."
            )
    return Opsets(most=newest_opset(oldest), why=f"--oldest-runtime {config.oldest_runtime}")


def settle_versions(model: ir.Model, source: Source, config: QuantizationSettings) -> None:
    if least := opsets_for(config).least:
        opset = onnx.helper.make_opsetid("", least)
        model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for([opset]))
    if (oldest := config.oldest_release) is None:
        return
    drop_needless_demands(model)
    release, what = needs(model)
    if release > oldest:
        raise InputError(
            f"{source.path}: has {what}, which needs ONNX Runtime {release_text(release)}. Export "
            "it without that, or raise --oldest-runtime."
        )
