"""Keep a few tasks under way, and take their results in the order that they were started."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Future(Protocol[T_co]):
    def result(self) -> T_co: ...


def in_order(tasks: Iterable[Future[T_co]], ahead: Callable[[], int]) -> Iterator[T_co]:
    """`tasks` starts each as it is asked for it; `ahead()` of them run beyond the awaited one."""
    return (task.result() for task in started_ahead(tasks, ahead))


def started_ahead(tasks: Iterable[T], ahead: Callable[[], int]) -> Iterator[T]:
    """Each task in its turn, once `ahead()` later ones have been started."""
    started: deque[T] = deque()
    for task in tasks:
        started.append(task)
        while len(started) > ahead():
            yield started.popleft()
    while started:
        yield started.popleft()
