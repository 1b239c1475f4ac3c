import numpy as np
import pytest
from scipy.linalg import lapack
from threadpoolctl import threadpool_info, threadpool_limits

from quantcli.runtimes import blas
from tests.graphs import weight


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(
    ("left", "right"),
    [((64, 700), (700, 777)), ((2, 901, 300), (300, 150)), ((1, 64, 0), (1, 0, 500))],
)
def test_a_tiled_product(left, right):
    a, b = weight(*left), weight(*right, seed=1)
    np.testing.assert_allclose(blas.matmul(a, b), np.float64(a) @ b, atol=1e-4)


@pytest.mark.parametrize("size", [5, 777])
def test_a_tiled_gram_matrix(size):
    rows = weight(300, size)
    found = blas.lower_gram(rows)
    np.testing.assert_allclose(found, np.tril(np.float64(rows).T @ rows), atol=1e-4)
    assert found.flags.f_contiguous


def test_no_bit_depends_on_the_threads_or_the_cores(monkeypatch):
    rows, results = weight(900, 500), set()
    for count in (1, 2, 3):
        monkeypatch.setattr(blas, "available_cores", lambda count=count: count)
        with threadpool_limits(count), blas.serial_blas():
            factor = lapack.spotrf(blas.lower_gram(rows), lower=1)[0]
            results.add((blas.matmul(rows, factor).tobytes(), (rows[:64] @ factor).tobytes()))
    assert len(results) == 1


def test_the_limit_lasts_until_the_last_of_overlapping_runs_ends():
    with threadpool_limits(2):
        first, second = blas.serial_blas(), blas.serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() <= {2}
