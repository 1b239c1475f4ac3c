from collections import defaultdict

import numpy as np
import pytest

from quantcli import InputError, Monitor
from tests.graphs import build, saved, weight

W = weight(4, 3)
MODEL = saved(
    build(
        """(float[n,4] x) => (float[n,3] y) {
            [dense] a = MatMul(x, w)
            [act] b = Relu(a)
            [flip] y = Neg(b)
        }""",
        w=W,
    )
)
X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)


def watch(monitor, pattern=None, **options):
    seen = defaultdict(list)
    handle = monitor.register(lambda name, array: seen[name].append(array), pattern, **options)
    return seen, handle


def test_values_match_numpy_whatever_the_shape():
    monitor = Monitor(MODEL)
    seen, _ = watch(monitor)
    inputs = [weight(rows, 4) for rows in (1, 7, 3, 7)]
    outputs = [monitor.run({"x": x}) for x in inputs]
    assert list(seen) == ["x", "a", "b", "y"]
    for index, x in enumerate(inputs):  # afterwards, so that a reused buffer would show
        b = np.maximum(x @ W, 0)
        for name, wanted in {"x": x, "a": x @ W, "b": b, "y": -b}.items():
            np.testing.assert_allclose(seen[name][index], wanted, atol=1e-6)
        assert list(outputs[index]) == ["y"]
        np.testing.assert_array_equal(outputs[index]["y"], seen["y"][index])


@pytest.mark.parametrize(
    ("pattern", "inputs", "names"),
    [
        ("^b$", False, ["b"]),
        ("act", False, ["b"]),
        ("act|flip", False, ["b", "y"]),
        ("^x$", False, ["x"]),
        ("act", True, ["a", "b"]),
        ("dense", True, ["x", "a"]),
    ],
)
def test_patterns_search_tensors_and_their_nodes(pattern, inputs, names):
    monitor = Monitor(MODEL)
    seen, _ = watch(monitor, pattern, inputs=inputs)
    monitor.run({"x": X})
    assert list(seen) == names


@pytest.mark.parametrize(("pattern", "cause"), [("(", "regular expression"), ("zz", "no tensor")])
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(InputError, match=cause):
        watch(Monitor(MODEL), pattern)


def test_callbacks_come_and_go_between_runs():
    monitor = Monitor(MODEL)
    assert monitor.run({"x": X})["y"].shape == (2, 3)
    first, handle = watch(monitor, "dense")
    monitor.run({"x": X})
    second, _ = watch(monitor, "act")
    monitor.run({"x": X})
    handle.remove()
    handle.remove()
    monitor.run({"x": X})
    assert (list(first), len(first["a"])) == (["a"], 2)
    assert (list(second), len(second["b"])) == (["b"], 2)


def test_a_callback_may_remove_itself():
    monitor, names = Monitor(MODEL), []
    handle = monitor.register(lambda name, _: (names.append(name), handle.remove()))
    monitor.run({"x": X})
    assert names == ["x"]


def test_a_callback_cannot_change_the_values():
    monitor = Monitor(MODEL)
    monitor.register(lambda _, array: array.fill(0), "flip")
    with pytest.raises(ValueError, match="read-only"):
        monitor.run({"x": X})


def test_a_batch_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="'x'"):
        Monitor(MODEL).run({"x": np.zeros((2, 5), np.float32)})
