"""Write to standard output and error, whether or not anyone is still reading."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TextIO

import click

from quantcli.errors import InputError
from quantcli.report.text import printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def announce(kind: Literal["error", "warning", "note"], message: str, loud: bool = False) -> None:
    """One line on standard error."""
    label = f"{kind}:"
    message = printable(message)
    if wants_colour(sys.stderr):
        label = click.style(label, fg=_COLOURS[kind], bold=True)
        message = click.style(message, fg=_COLOURS[kind], bold=True) if loud else message
    write_error(f"{label} {message}\n")


@contextmanager
def announcing_warnings() -> Iterator[None]:
    """Show what the library logs: warnings and notes that cannot wait for the report."""
    import logging  # here, to keep it out of --help

    class Announcer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            announce(
                "warning" if record.levelno >= logging.WARNING else "note", record.getMessage()
            )

    logger = logging.getLogger("quantcli")
    handler = Announcer()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def write_result(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass  # as under `| head`: the exit status should still tell how the run went
    except OSError as error:
        raise InputError(f"standard output: cannot write ({error.strerror}).") from None


def write_error(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, text)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python flushes again as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
