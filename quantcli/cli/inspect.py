"""`quantcli inspect`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.help import Command
from quantcli.cli.run import run


@click.command(
    cls=Command,
    short_help="Describe a model or a statistics file.",
    epilog="""
        quantcli inspect model.onnx
        quantcli inspect stats.qcal --method entropy --report ranges.html
    """,
)
@click.argument("file", type=options.PATH)
@options.flags(*options.RANGES)
def inspect(file: str, **flags: Any) -> bool:
    """Describe FILE: a model's inputs, operators, bytes and kernels, or a .qcal file's ranges."""
    from quantcli.pipeline.inspect import inspect

    return run(lambda config, _: inspect(file, config), flags)
