"""The commands. Each imports its work only when it runs, so that --help starts quickly."""

from typing import Any

import click

from quantcli.cli import options
from quantcli.cli.parsing import Command, DataCommand, Option, ProgramStatus
from quantcli.cli.streams import announce, write_result


@click.command(
    cls=DataCommand,
    short_help="Calibrate, quantize, verify and report.",
    epilog="""
        quantcli quantize model.onnx --data samples/ -o int8.onnx
        quantcli quantize model.onnx --data samples/ --min-sqnr 25 -o int8.onnx
        quantcli quantize model.onnx --calibration stats.qcal -o int8.onnx
        quantcli quantize decoder.onnx --weights int4 -o int4.onnx
        quantcli quantize whisper-tiny/ --data clips/ -o whisper-tiny-int8/
    """,
)
@click.argument("model", type=options.PATH)
@options.output("OUT.onnx", "The model or folder to write. Reports go beside it by default.")
@options.flags(
    *options.DATA,
    *options.RECIPE,
    *options.RANGES,
    *options.GATES,
    *options.CALIBRATING,
    "eval-data",
    "calibration",
    "keep-failed",
    "suffix",
    "sample-limit",
    "time-limit",
    "resume",
)
def quantize(model: str, output: str, **flags: Any) -> bool:
    """Quantize MODEL, then measure its error, size and speed against the float model.

    MODEL is an .onnx file, or a folder from `optimum-cli export onnx`.
    """
    from quantcli.cli.run import run
    from quantcli.files import is_folder
    from quantcli.pipeline.quantize import quantize

    return run(
        lambda config, progress: quantize(model, None, output, config, progress=progress),
        flags,
        output,
        is_folder=is_folder(model),
    )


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
    from quantcli.cli.run import run
    from quantcli.pipeline.calibrate import calibrate

    return run(
        lambda config, progress: calibrate(model, None, output, config, progress=progress),
        flags,
        output,
    )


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
@options.flags(*options.DATA, *options.GATES, *options.RUNNING, "target")
def compare(reference: str, other: str, **flags: Any) -> bool:
    """Measure how far OTHER's outputs are from REFERENCE's, whoever quantized it."""
    from quantcli.cli.run import run
    from quantcli.pipeline.compare import compare

    return run(
        lambda config, progress: compare(reference, other, None, config, progress=progress), flags
    )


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
@options.flags(*options.DATA, *options.RUNNING, "target")
def bench(models: tuple[str, ...], runs: int | None, warmup: int, **flags: Any) -> bool:
    """Time MODELS in turn on the same batches, which are random when there is no --data."""
    from quantcli.cli.run import run
    from quantcli.pipeline.bench import bench

    return run(
        lambda config, progress: bench(
            models, None, config, runs=runs, warmup=warmup, progress=progress
        ),
        flags,
    )


@click.command(
    cls=Command,
    short_help="Describe a model or a statistics file.",
    epilog="""
        quantcli inspect model.onnx
        quantcli inspect stats.qcal --method entropy --report ranges.html
    """,
)
@click.argument("file", type=options.PATH)
@options.flags(*options.RANGES, "custom-ops")
def inspect(file: str, **flags: Any) -> bool:
    """Describe FILE: a model's inputs, operators, bytes and kernels, or a .qcal file's ranges."""
    from quantcli.cli.run import run
    from quantcli.pipeline.inspect import inspect

    return run(lambda config, _: inspect(file, config), flags)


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
    from quantcli.cli.run import run
    from quantcli.pipeline.merge import merge

    return run(lambda config, _: merge(files, output, config), flags, output)


@click.command(
    cls=Command,
    short_help="Keep a sample of what a program feeds its models.",
    context_settings={"allow_interspersed_args": False},
    epilog="""
        quantcli record -o feeds/ -- python app.py photos/
        quantcli record -o feeds/ --limit 500 -- python -m ocr.server
    """,
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@options.output("DIR", "The folder to write, with a folder of batches for each model.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=128,
    metavar="N",
    help="Batches to keep for each model, up to 1 GB. Default: 128.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Seed for the sample. Default: 0.")
def record(command: tuple[str, ...], output: str, limit: int, seed: int) -> ProgramStatus:
    """Run COMMAND unchanged, and keep a sample of what its Python feeds to ONNX Runtime.

    The program's output and exit status pass through. `--data DIR` then picks the batches of the
    model in hand.
    """
    from pathlib import Path

    from quantcli.pipeline.recording.command import record

    status, counts = record(command, Path(output), most=limit, seed=seed)
    for folder, (batches, sequences) in counts.items():
        streams = f" and {sequences} sequence(s) with state" if sequences else ""
        announce("note", f"Recorded {batches} batch(es){streams} in {folder}.")
    if not counts:
        announce(
            "warning",
            "Nothing was recorded: no Python program ran an ONNX Runtime session. One that "
            "starts with -I, -E or -S, or clears PYTHONPATH, cannot be seen.",
        )
    return ProgramStatus(status)


@click.command(
    cls=Command,
    short_help="Print a shell's completion script.",
    epilog="""
        eval "$(quantcli completion bash)"
        quantcli completion fish > ~/.config/fish/completions/quantcli.fish
    """,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete quantcli's commands, flags and values."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(context.find_root().command, {}, "quantcli", "_QUANTCLI_COMPLETE").source()
    write_result(script + "\n")
