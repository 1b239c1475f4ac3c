"""The entry point: gather the commands, and turn every ending into an exit status."""

import atexit
import gc
import os
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import click

from quantcli import __version__
from quantcli.cli.commands import bench, calibrate, compare, completion, inspect, merge, quantize
from quantcli.cli.parsing import Program
from quantcli.cli.streams import announce, write_error
from quantcli.errors import InputError, first_line

_OBJECTS_A_COLLECTION = 50_000


class Status(IntEnum):
    DONE = 0
    GATE_MISSED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


@click.group(
    cls=Program,
    commands=[quantize, calibrate, compare, bench, inspect, merge, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="quantcli quantize model.onnx --data samples/ -o model.int8.onnx",
)
@click.version_option(__version__, message="quantcli %(version)s")
def program() -> None:
    """Make an ONNX model smaller and faster, and show that it gives the same answers.

    Exit status: 0 done, 1 a gate was missed, 2 bad usage or input, 3 a fault of quantcli's own,
    130 interrupted.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the runtime leaves a file behind
    # A graph is many small objects that live long, and each full collection walks them all.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # the collections of Python's shutdown take a quarter of a second
    try:
        with _unwinding_on_sigterm():
            # A command returns whether its gates passed; --help and --version return 0.
            passed = program.main(arguments, "quantcli", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return Status.BAD_INPUT
    except InputError as error:
        announce("error", str(error))
        return Status.BAD_INPUT
    except click.Abort as error:  # click's wrapping of both Ctrl-C and a stray EOFError
        cause = error.__cause__
        return _fault(cause) if isinstance(cause, EOFError) else _interrupted()
    except KeyboardInterrupt:
        return _interrupted()
    except SystemExit as error:
        # click exits with 0 after offering completions. No stray exit may pass for a missed gate.
        return _fault(error) if error.code else Status.DONE
    except Exception as error:
        return _fault(error)
    return Status.GATE_MISSED if passed is False else Status.DONE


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


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that the stack unwinds and scratch files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
