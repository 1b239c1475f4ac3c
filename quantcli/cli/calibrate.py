"""`quantcli calibrate`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.globs import DataCommand
from quantcli.cli.run import run


@click.command(
    cls=DataCommand,
    short_help="Save the statistics of a model's tensors.",
    epilog="""
        quantcli calibrate model.onnx --data samples/ -o stats.qcal
        quantcli calibrate model.onnx --data samples/ --shard 1/4 -o part1.qcal
    """,
)
@click.argument("model", type=options.PATH)
@options.output("STATS.qcal", "The statistics to write. Reports go beside them by default.")
@options.flags(*options.DATA, *options.RANGES, *options.CALIBRATING, "shard", "resume")
def calibrate(model: str, output: str, **flags: Any) -> bool:
    """Run MODEL on every batch and save its tensors' statistics.

    `quantcli quantize --calibration` takes the file, for any range method and any target.
    """
    from quantcli.pipeline.calibrate import calibrate

    return run(
        lambda config, progress: calibrate(model, None, output, config, progress=progress),
        flags,
        output,
    )
