"""`quantcli quantize`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.globs import DataCommand
from quantcli.cli.run import run


@click.command(
    cls=DataCommand,
    short_help="Calibrate, quantize, verify and report.",
    epilog="""
        quantcli quantize model.onnx --data samples/ -o int8.onnx
        quantcli quantize model.onnx --data samples/ --min-sqnr 25 -o int8.onnx
        quantcli quantize model.onnx --calibration stats.qcal -o int8.onnx
        quantcli quantize decoder.onnx --weights int4 -o int4.onnx
    """,
)
@click.argument("model", type=options.PATH)
@options.output("OUT.onnx", "The model to write. Reports go beside it by default.")
@options.flags(
    *options.DATA,
    *options.RECIPE,
    *options.RANGES,
    *options.GATES,
    *options.CALIBRATING,
    "eval-data",
    "calibration",
    "keep-failed",
    "sample-limit",
)
def quantize(model: str, output: str, **flags: Any) -> bool:
    """Quantize MODEL, then measure its error, size and speed against the float model."""
    from quantcli.pipeline.quantize import quantize

    return run(
        lambda config, progress: quantize(model, None, output, config, progress=progress),
        flags,
        output,
    )
