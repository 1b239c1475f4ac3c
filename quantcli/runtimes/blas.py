"""Matrix products whose every bit is the same on any number of cores.

BLAS divides its work by the number of its threads, and the order of a sum follows the division.
That changes the last bits of a product or a Cholesky factor, and with them a rounded weight. So
BLAS is held to one thread, and large products are cut into tiles by their shape alone.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module

import numpy as np

from quantcli.arrays import Array
from quantcli.runtimes.cores import available_cores

# Narrower tiles slow BLAS down, and smaller ones take less time than handing them over.
_LEAST_WIDTH = 192
_LEAST_MULTIPLICATIONS = 1 << 24
_MOST_TILES = 8

_helpers = ThreadPoolExecutor(_MOST_TILES - 1)  # its threads start when they are first needed
_limit = ExitStack()
_users = 0  # the `serial_blas` blocks that are open, in all threads
_counting = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, in the whole process, until the last such block has ended."""
    from threadpoolctl import threadpool_limits

    global _users
    import_module("scipy.linalg")  # it has a BLAS of its own, which must be loaded to be limited
    with _counting:
        if not _users:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _users += 1
    try:
        yield
    finally:
        with _counting:
            _users -= 1
            if not _users:
                _limit.close()


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, for matrices or stacks of them, on every available core."""
    rows = a.shape[-2]
    columns = b.shape[-1]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    product = np.empty((*stack, rows, columns), np.result_type(a, b))

    def fill(tile: slice) -> None:
        if rows > columns:
            np.matmul(a[..., tile, :], b, out=product[..., tile, :])
        else:
            np.matmul(a, b[..., tile], out=product[..., tile])

    _for_each(fill, _tiles(max(rows, columns), product.size * a.shape[-1]))
    return product


def lower_gram(rows: Array) -> Array:
    """The lower triangle of `rows.T @ rows`, in Fortran order, which LAPACK factors in place."""
    count, size = rows.shape
    upper = np.zeros((size, size), rows.dtype)

    def fill(tile: slice) -> None:
        part = rows[:, tile]
        rest = slice(tile.stop, size)
        upper[tile, tile] = np.triu(part.T @ part)
        np.matmul(part.T, rows[:, rest], out=upper[tile, rest])

    _for_each(fill, _tiles(size, count * size * size // 2))
    return upper.T


def _tiles(length: int, multiplications: int) -> list[slice]:
    most = min(length // _LEAST_WIDTH, multiplications // _LEAST_MULTIPLICATIONS, _MOST_TILES)
    count = 1 << int(math.log2(max(most, 1)))  # a power of two shares out evenly on most machines
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def _for_each(work: Callable[[slice], None], tiles: Sequence[slice]) -> None:
    """The caller takes tiles too, so on a busy machine it waits for no helper that is late."""
    waiting = deque(tiles)
    errors = np.geterr()  # each thread has its own error settings

    def take_tiles() -> None:
        with np.errstate(**errors):
            while tile := _next(waiting):
                work(tile)

    threads = min(len(tiles), available_cores()) if len(tiles) > 1 else 1
    helpers = [_helpers.submit(take_tiles) for _ in range(threads - 1)]
    take_tiles()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def _next(waiting: deque[slice]) -> slice | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
