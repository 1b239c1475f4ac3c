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


class Bars:
    """Redrawn between items and not from a thread, which would disturb the timing runs."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, color_system="auto" if wants_colour(sys.stderr) else None),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )

    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        task = self.display.add_task(printable(label), total=_total(items, total))
        drawn = time.monotonic()
        try:
            for done, item in enumerate(items, 1):
                yield item
                if time.monotonic() - drawn >= 0.1:
                    self.display.update(task, completed=done, refresh=True)
                    drawn = time.monotonic()
        finally:
            self.display.remove_task(task)


class LogLines:
    """Says nothing in a short run, and shows a CI job that a long one is alive."""

    def __init__(self, seconds_apart: float = 15) -> None:
        self._seconds_apart = seconds_apart
        self._started = self._written = time.monotonic()

    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        total, began = _total(items, total), time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - self._written >= self._seconds_apart:
                line = f"[{now - self._started:.0f} s] {printable(label)}: {done}"
                if total:
                    line += f" of {total}, {(now - began) * max(total / done - 1, 0):.0f} s left"
                write_error(line + "\n")
                self._written = now


def _total(items: Iterable[object], total: int | None) -> int | None:
    return len(items) if total is None and isinstance(items, Sized) else total
