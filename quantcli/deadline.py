"""Stop long work at a time limit, however deep the loop that does it."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from quantcli.progress import Progress

T = TypeVar("T")

_end: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(Exception):
    pass


@contextmanager
def deadline(end: float) -> Iterator[None]:
    """Inside the block, `check_deadline` raises once time.monotonic() has reached `end`."""
    token = _end.set(end)
    try:
        yield
    finally:
        _end.reset(token)


def check_deadline() -> None:
    """A loop that can run for seconds calls this on each turn."""
    if time.monotonic() >= _end.get():
        raise OutOfTime


def checking_deadline(progress: Progress) -> Progress:
    """The same progress, which also checks the deadline before each item."""

    def checked(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        for item in progress(items, label, total):
            check_deadline()
            yield item

    return checked
