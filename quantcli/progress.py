"""How long steps tell the terminal where they are, without knowing about terminals."""

from collections.abc import Iterable
from typing import Protocol, TypeVar, runtime_checkable

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
        """Yield `items` unchanged, counting them under `label`."""


@runtime_checkable
class _TakesForecasts(Protocol):
    def expect(self, seconds: float) -> None: ...


def forecast(progress: Progress, seconds: float) -> None:
    """Say how long the whole run should still take, to a display that has an `expect` method."""
    if isinstance(progress, _TakesForecasts):
        progress.expect(seconds)


def silent(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    return items
