"""Spread through a graph's nodes or tensors."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def flood(
    seeds: Iterable[T | None],
    neighbours: Callable[[T], Iterable[T | None]],
    passes: Callable[[T], bool],
) -> set[T]:
    """All that can be reached from `seeds` through those that `passes` accepts."""
    reached: set[T] = set()
    pending = list(seeds)
    while pending:
        item = pending.pop()
        if item is not None and item not in reached and passes(item):
            reached.add(item)
            pending.extend(neighbours(item))
    return reached
