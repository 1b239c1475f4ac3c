"""`quantcli merge`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.help import Command
from quantcli.cli.run import run


@click.command(
    cls=Command,
    short_help="Combine statistics files from shards of the data.",
    epilog="quantcli merge part1.qcal part2.qcal -o all.qcal",
)
@click.argument("files", nargs=-1, required=True, type=options.PATH)
@options.output("ALL.qcal", "The statistics to write. Reports go beside them by default.")
@options.flags(*options.RANGES)
def merge(files: tuple[str, ...], output: str, **flags: Any) -> bool:
    """Add up FILES that `quantcli calibrate` made from one model and different batches."""
    from quantcli.pipeline.merge import merge

    return run(lambda config, _: merge(files, output, config), flags, output)
