"""Gather the commands, and turn every ending into an exit status."""

import os
import traceback
from collections.abc import Sequence
from enum import IntEnum
from io import StringIO

import click

from quantcli import __version__
from quantcli.cli.commands import (
    bench,
    calibrate,
    compare,
    completion,
    inspect,
    merge,
    quantize,
    record,
)
from quantcli.cli.parsing import Program, ProgramStatus
from quantcli.cli.signals import StopSignals
from quantcli.cli.streams import announce, write_error
from quantcli.errors import InputError, first_line


class Status(IntEnum):
    DONE = 0
    GATE_MISSED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


@click.group(
    cls=Program,
    commands=[quantize, calibrate, compare, bench, inspect, merge, record, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="quantcli quantize model.onnx --data samples/ -o model.int8.onnx",
)
@click.version_option(__version__, message="quantcli %(version)s")
def program() -> None:
    """Make an ONNX model smaller and faster, and show that it gives the same answers.

    Exit status: 0 done, 1 a gate was missed, 2 bad usage or input, 3 a fault of quantcli's own,
    130 interrupted.
    """


def run_program(arguments: Sequence[str] | None, signals: StopSignals) -> int:
    try:
        # A command returns whether its gates passed; --help and --version return 0.
        passed = program.main(arguments, "quantcli", standalone_mode=False)
    except BaseException as error:
        return _interrupted() if signals.received else _failed(error)
    if isinstance(passed, ProgramStatus):
        return int(passed)
    return Status.GATE_MISSED if passed is False else Status.DONE


def _failed(error: BaseException) -> Status:
    match error:
        case click.ClickException():
            error.show(text := StringIO())  # click itself would raise on a full standard error
            write_error(text.getvalue())
            return Status.BAD_INPUT
        case InputError():
            announce("error", str(error))
            return Status.BAD_INPUT
        case click.Abort(__cause__=EOFError() as cause):  # click wraps it as it does Ctrl-C
            return _fault(cause)
        case click.Abort() | KeyboardInterrupt():
            return _interrupted()
        case SystemExit() if not error.code:  # click exits so after offering completions
            return Status.DONE
    return _fault(error)  # a stray exit too, which must not pass for a missed gate


def _interrupted() -> Status:
    write_error("Interrupted.\n")
    return Status.INTERRUPTED


def _fault(error: BaseException) -> Status:
    if os.environ.get("QUANTCLI_DEBUG") == "1":
        write_error("".join(traceback.format_exception(error)))
    if isinstance(error, MemoryError):
        announce("error", "out of memory. Try --memory-limit, or a smaller --batch-size.")
    else:
        announce(
            "error",
            f"a fault in quantcli ({type(error).__name__}: {first_line(error)}). Please report "
            "it, with the traceback that QUANTCLI_DEBUG=1 prints.",
        )
    return Status.FAULT
