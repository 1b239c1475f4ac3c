import weakref
from itertools import pairwise

import numpy as np
import pytest

from quantcli.calibration.segmented import LimitedTap, open_tap
from quantcli.calibration.tap import Tap
from quantcli.runtimes.ort import OnnxRuntime
from tests.graphs import build, prepared, weight

LAYERS, WIDTH, LIMIT = 64, 16, 20_000
NAMES = ["x", *(f"t{index}" for index in range(LAYERS)), "y"]


@pytest.fixture(scope="module")
def chain():
    """The input is read again at the end, so it has to cross every cut."""
    steps = " ".join(f"{b} = MatMul({a}, w)" for a, b in pairwise(NAMES[:-1]))
    text = f"(float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) {{ {steps} y = Add({NAMES[-2]}, x) }}"
    return prepared(build(text, w=np.linalg.qr(weight(WIDTH, WIDTH))[0]))


def tensors(tap, rows):
    seen = []
    tap.run({"x": weight(rows, WIDTH)}, lambda name, array: seen.append((name, array)))
    return seen


def peak_bytes(tap, rows):
    alive, peaks = [], []

    def note(_, array):
        alive.append(weakref.ref(array.base))
        peaks.append(sum(ref().nbytes for ref in alive if ref() is not None))

    tap.run({"x": weight(rows, WIDTH)}, note)
    return max(peaks)


@pytest.mark.parametrize("limit", [None, 1e-6, 1000])
def test_every_tensor_comes_once_with_the_same_values(chain, limit):
    runtime = OnnxRuntime("chain", threads=1)
    found = tensors(open_tap(chain, NAMES, runtime, limit), 50)
    wanted = tensors(Tap(chain, NAMES, runtime), 50)
    assert [name for name, _ in found] == NAMES
    np.testing.assert_allclose([a for _, a in found], [a for _, a in wanted], atol=1e-5)


def test_the_limit_holds_as_batches_grow(chain):
    runtime = OnnxRuntime("chain", threads=1)
    assert peak_bytes(Tap(chain, NAMES, runtime), 100) > 2 * LIMIT
    tap = LimitedTap(chain, NAMES, runtime, LIMIT)
    assert peak_bytes(LimitedTap(chain, NAMES, runtime, 1e9), 100) > LIMIT
    assert max(peak_bytes(tap, rows) for rows in (2, 50, 55, 100, 3)) <= LIMIT


def test_even_with_no_limit_the_tensors_are_not_all_alive_together(chain):
    runtime = OnnxRuntime("chain", threads=1)
    whole = peak_bytes(Tap(chain, NAMES, runtime), 100)
    assert peak_bytes(open_tap(chain, NAMES, runtime, None), 100) < whole
