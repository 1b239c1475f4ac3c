import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import opened, quick, read


@quick
@given(st.integers(1, 70), st.none() | st.integers(1, 40), st.none() | st.integers(1, 80))
def test_splitting_keeps_rows_whole_aligned_and_in_order(count, size, limit):
    rows = np.arange(count)
    data = {"x": np.stack([rows, -rows], 1), "k": rows}
    stream = opened(data, "float[n,2] x, int64[n] k", batch_size=size, limit=limit)
    batches = list(stream)
    kept = np.concatenate([batch["k"] for batch in batches]).tolist()
    assert kept == sorted(set(kept))
    assert len(kept) == min(count, limit or count)
    assert all(np.array_equal(batch["x"][:, 1], -batch["k"]) for batch in batches)
    assert max(len(batch["k"]) for batch in batches) == min(size or 32, len(kept))
    assert stream.total == len(batches)


def test_limit_applies_to_a_stack_of_exactly_one_batch():
    assert [len(b["x"]) for b in read(np.ones((32, 2)), "float[n,2] x", limit=5)] == [5]


def test_a_fixed_batch_drops_the_remainder_aloud():
    stream = opened(np.ones((10, 2)), "float[4,2] x")
    assert [batch["x"].shape for batch in stream] == [(4, 2)] * stream.total == [(4, 2)] * 2
    assert "2 sample(s) were left out" in stream.warnings[0]
    with pytest.raises(InputError, match="batch fixed at 4"):
        read(np.ones((10, 2)), "float[4,2] x", batch_size=5)


def test_a_stack_of_whole_batches():
    assert [b["x"].shape for b in read(np.ones((3, 5, 2)), "float[n,2] x")] == [(5, 2)] * 3


def test_a_time_axis_is_not_split_unasked():
    assert [b["x"].shape for b in read(np.ones((100, 2)), "float[seq,2] x")] == [(100, 2)]


def test_an_input_without_samples_goes_into_every_batch():
    batches = read({"x": np.ones((4, 2)), "t": np.array(7)}, "float[n,2] x, int64 t", batch_size=2)
    assert [batch["t"] for batch in batches] == [7, 7]


def test_stacks_of_different_lengths():
    data = {"x": np.ones((6, 2)), "z": np.ones((5, 2))}
    with pytest.raises(InputError, match="6 samples of 'x' but 5 of 'z'"):
        read(data, "float[n,2] x, float[n,2] z", batch_size=2)
