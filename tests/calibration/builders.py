"""Statistics made straight from arrays, and a way to compare them."""

import numpy as np

from quantcli.calibration.observer import Observer
from quantcli.calibration.statistics import Statistics


def observed(*arrays, axis=None, batch=None, numbers=None):
    """The statistics of a tensor that took one of `arrays` in each batch."""
    observer = Observer({} if axis is None else {"t": axis})
    for number, array in zip(numbers or range(len(arrays)), arrays, strict=True):
        observer.begin(number, batch or {})
        observer("t", np.asarray(array, np.float32))
    observer.freeze()
    return observer.statistics().get("t")


def random_statistics(seed, numbers=range(3)):
    """Each batch depends on `seed` and its number alone. Tensors come and go, and hold NaN."""
    observer = Observer({"rows": -1, "map": 1, "ragged": -1})
    for number in numbers:
        rng = np.random.default_rng([seed, number])
        shapes = {"rows": (rng.integers(1, 5), 3), "map": (2, 4, 3), "plain é": (9,)}
        shapes["ragged"] = (2, rng.integers(1, 3))
        observer.begin(number, {})
        for name, shape in shapes.items():
            array = rng.normal(size=shape) * 10.0 ** rng.integers(-6, 7)
            array[rng.random(shape) < rng.choice([0, 0, 0.3, 1])] = rng.choice([np.nan, -np.inf])
            if rng.random() < 0.8:
                observer(name, array.astype(np.float32))
    batches = tuple((number, f"{seed}-{number}") for number in numbers)
    shapes = {"x": {"1x3": len(batches)}} if batches else {}
    return Statistics("model", observer.snapshot(), batches, False, shapes, frozenset(["map"]))


def assert_same(found, wanted, sums=1e-12):
    """Counts and extremes must be equal, and sums within the tolerance `sums`."""
    assert (found.fingerprint, found.batches) == (wanted.fingerprint, wanted.batches)
    assert (found.random, found.shapes) == (wanted.random, wanted.shapes)
    assert found.feature_maps == wanted.feature_maps
    assert found.tensors.keys() == wanted.tensors.keys()
    for name, ours in found.tensors.items():
        theirs = wanted.tensors[name]
        assert (ours.count, ours.non_finite) == (theirs.count, theirs.non_finite), name
        np.testing.assert_array_equal(ours.extremes, theirs.extremes, name)
        np.testing.assert_array_equal(ours.histogram.keys, theirs.histogram.keys, name)
        np.testing.assert_array_equal(ours.histogram.counts, theirs.histogram.counts, name)
        assert (ours.channels is None) == (theirs.channels is None), name
        if ours.channels:
            a, b = ours.channels, theirs.channels
            assert a.count == b.count
            np.testing.assert_array_equal([a.low, a.high], [b.low, b.high], name)
            np.testing.assert_allclose([a.total, a.squares], [b.total, b.squares], sums, 1e-9)
