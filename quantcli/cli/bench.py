"""`quantcli bench`."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.globs import DataCommand
from quantcli.cli.help import Option
from quantcli.cli.run import run


@click.command(
    cls=DataCommand,
    short_help="Time models side by side.",
    epilog="""
        quantcli bench model.onnx int8.onnx --threads 4
        quantcli bench model.onnx --shape input_ids=1x128 --runs 200
    """,
)
@click.argument("models", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--runs",
    cls=Option,
    section="Running",
    type=click.IntRange(min=1),
    metavar="N",
    help="Timed runs of each model. Default: what fits in two seconds.",
)
@click.option(
    "--warmup",
    cls=Option,
    section="Running",
    type=click.IntRange(min=0),
    default=3,
    metavar="N",
    help="Untimed runs before those. Default: 3.",
)
@options.flags(*options.DATA, *options.RUNNING)
def bench(models: tuple[str, ...], runs: int | None, warmup: int, **flags: Any) -> bool:
    """Time MODELS in turn on the same batches, which are random when there is no --data."""
    from quantcli.pipeline.bench import bench

    return run(
        lambda config, progress: bench(
            models, None, config, runs=runs, warmup=warmup, progress=progress
        ),
        flags,
    )
