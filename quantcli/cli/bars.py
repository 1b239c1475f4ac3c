"""Progress on standard error: bars in a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from quantcli.cli.streams import is_terminal, wants_colour, write_error
from quantcli.progress import Progress, silent
from quantcli.report.text import printable

T = TypeVar("T")


@contextmanager
def progress_display(quiet: bool) -> Iterator[Progress]:
    if quiet:
        yield silent
    elif is_terminal(sys.stderr):
        bars = Bars()
        with bars.display:
            yield bars
    else:
        yield LogLines()


class _Display:
    """Knows when the whole run should end, once the work has said so."""

    _end: float | None = None

    def expect(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def _time_left(self, began: float, done: int, total: int | None) -> str:
        """For a loop that `began` then. Where a forecast has run out, no figure is given."""
        now = time.monotonic()
        in_loop = (now - began) * (total / done - 1) if total else 0
        if self._end is None:
            return f"{in_loop:.0f} s left in this step" if in_loop >= 1 else ""
        in_run = max(self._end - now, in_loop)
        return f"about {in_run:.0f} s left" if in_run >= 1 else ""


class Bars(_Display):
    """Redrawn between items and not from a thread, which would disturb the timing runs."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=Console(stderr=True, color_system="auto" if wants_colour(sys.stderr) else None),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )

    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        total = _total(items, total)
        task = self.display.add_task(printable(label), total=total, left="")
        began = drawn = time.monotonic()
        try:
            for done, item in enumerate(items, 1):
                yield item
                if time.monotonic() - drawn >= 0.1:
                    left = self._time_left(began, done, total)
                    self.display.update(task, completed=done, left=left, refresh=True)
                    drawn = time.monotonic()
        finally:
            self.display.remove_task(task)


class LogLines(_Display):
    """Says nothing in a short run, and shows a CI job that a long one is alive."""

    def __init__(self, seconds_apart: float = 15) -> None:
        self._seconds_apart = seconds_apart
        self._started = self._written = time.monotonic()

    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        total = _total(items, total)
        began = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - self._written >= self._seconds_apart:
                line = f"[{now - self._started:.0f} s] {printable(label)}: {done}"
                if total:
                    line += f" of {total}"
                if left := self._time_left(began, done, total):
                    line += f", {left}"
                write_error(line + "\n")
                self._written = now


def _total(items: Iterable[object], total: int | None) -> int | None:
    return len(items) if total is None and isinstance(items, Sized) else total
