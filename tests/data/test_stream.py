import numpy as np
import pytest

from quantcli.errors import InputError
from tests.data.builders import opened, read

MODEL = "float[n,2] x"


def numbered(count):
    return [{"x": np.float32([[index, -1]])} for index in range(count)]


def test_a_stream_tallies_what_it_gave():
    stream = opened([{"x": np.ones((rows, 2))} for rows in (1, 3, 3)], MODEL)
    assert (stream.total, stream.random) == (3, False)
    assert [batch["x"].dtype for batch in stream] == [np.float32] * 3
    assert stream.shapes == {"x": {"1x2": 1, "3x2": 2}}
    assert stream.origins == ["batch 1", "batch 2", "batch 3"]


def test_a_stream_is_lazy_and_read_once():
    source = iter(numbered(5))
    stream = opened(source, MODEL)
    assert next(iter(stream))["x"][0, 0] == 0
    assert len(list(source)) == 4
    with pytest.raises(RuntimeError, match="read once"):
        iter(stream)


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: {"x": array}])
def test_one_stack_in_memory_is_split(wrap):
    batches = read(wrap(np.ones((5, 2))), MODEL, batch_size=2)
    assert [len(batch["x"]) for batch in batches] == [2, 2, 1]


def test_limit_is_a_seeded_sample_in_order():
    def chosen(seed):
        return [batch["x"][0, 0] for batch in read(numbered(50), MODEL, limit=5, seed=seed)]

    assert chosen(0) == chosen(0) != chosen(1)
    assert chosen(0) == sorted(set(chosen(0))) != [0, 1, 2, 3, 4]
    assert len(chosen(0)) == 5


def test_limit_takes_the_start_of_an_iterator():
    assert [b["x"][0, 0] for b in read(iter(numbered(9)), MODEL, limit=2)] == [0, 1]


def test_a_batch_with_no_values_is_left_out():
    stream = opened([{"x": np.ones((0, 2))}, *numbered(1)], MODEL)
    assert len(list(stream)) == 1
    assert "batch 1: holds no values" in stream.warnings[0]


@pytest.mark.parametrize("data", [None, [], iter([])])
def test_no_data_names_the_ways_to_give_some(data):
    with pytest.raises(InputError, match=r"--data.*--loader.*--random"):
        read(data, MODEL)


def test_skipping_every_batch_is_an_error():
    with pytest.raises(InputError, match=r"gave no batches\. 2 skipped"):
        read([{"y": 1}, {"y": 2}], MODEL, skip_bad=True)


def test_random_batches_are_marked():
    stream = opened(None, MODEL, random=3)
    assert (stream.random, stream.total, len(list(stream)), stream.warnings) == (True, 3, 3, [])
