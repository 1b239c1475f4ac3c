"""Stop a search in time for the check that follows it. Every long loop reports its progress."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from quantcli.progress import Progress

T = TypeVar("T")


class OutOfTime(Exception):
    pass


@dataclass
class Deadline:
    """A `Progress` that raises `OutOfTime` between items, once `end` has passed."""

    progress: Progress
    end: float  # by time.monotonic

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.end

    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        for item in self.progress(items, label, total):
            if self.passed:
                raise OutOfTime
            yield item
