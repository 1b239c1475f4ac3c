"""`quantcli compare`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.globs import DataCommand
from quantcli.cli.run import run


@click.command(
    cls=DataCommand,
    short_help="Measure one model's error against another's, and gate on it.",
    epilog="""
        quantcli compare model.onnx int8.onnx --data held-out/
        quantcli compare model.onnx int8.onnx --data held-out/ --min-sqnr 25 --report verdict.md
    """,
)
@click.argument("reference", type=options.PATH)
@click.argument("other", type=options.PATH)
@options.flags(*options.DATA, *options.GATES, *options.RUNNING)
def compare(reference: str, other: str, **flags: Any) -> bool:
    """Measure how far OTHER's outputs are from REFERENCE's, whoever quantized it."""
    from quantcli.pipeline.compare import compare

    return run(
        lambda config, progress: compare(reference, other, None, config, progress=progress), flags
    )
