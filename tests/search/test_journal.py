"""The checkpoint's file, on a clock that the test moves."""

import numpy as np
import pytest

from quantcli.algorithms.rounder import Rounded
from quantcli.errors import InputError
from quantcli.graph.storage import FileTensor
from quantcli.numerics.grid import channel_grid
from quantcli.search.journal import Journal


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    return now


@pytest.fixture
def path(tmp_path, clock):
    """Of a journal that saved the results 0, 1 and 2, and lost 3."""
    path = tmp_path / "new" / "folder" / "q.checkpoint"
    journal = Journal(path, lambda: "same")
    for number, seconds in enumerate([9, 10, 20, 29]):
        clock[0] = seconds
        assert journal.result(lambda: {"n": number}) == {"n": number}  # noqa: B023
        assert path.exists() == (number > 0)
    return path


def replayed(path, resume=True):
    journal = Journal(path, lambda: "same", resume)
    found = [journal.result(dict).get("n") for _ in range(4)]
    assert journal.restored == 4 - found.count(None)
    return found


def test_results_are_saved_every_ten_seconds_and_come_back_in_order(path):
    assert replayed(path) == [0, 1, 2, None]
    assert replayed(path, resume=False) == [None] * 4


def test_another_runs_checkpoint_is_refused(path):
    with pytest.raises(InputError, match="Run without --resume"):
        Journal(path, lambda: "other", resume=True)


@pytest.mark.parametrize("content", [b"", b"garbage" * 99, None])
def test_an_empty_corrupt_or_missing_checkpoint_starts_anew(path, content):
    path.unlink() if content is None else path.write_bytes(content)
    assert replayed(path) == [None] * 4


def test_a_changed_byte_is_noticed(path):
    path.write_bytes(path.read_bytes().replace(b'{"n": 1}', b'{"n": 7}'))
    assert replayed(path) == [0, None, None, None]


def test_an_entry_that_was_cut_short_is_written_over(path, clock):
    path.write_bytes(path.read_bytes()[:-5])
    journal = Journal(path, lambda: "same", resume=True)
    clock[0] += 10
    assert [journal.result(lambda: {"n": 5})["n"] for _ in range(3)] == [0, 1, 5]
    assert replayed(path) == [0, 1, 5, None]


def test_a_weight_comes_back_as_it_was_rounded(tmp_path, clock):
    integers = np.arange(-6, 6, dtype=np.float32).reshape(1, 4, 3)
    grid = channel_grid(np.float32([[[1, 2, 3]]]), 4, "pairs")
    journal = Journal(tmp_path / "c")
    clock[0] = 10
    journal.keep("w", Rounded.from_pieces([(integers, grid)], (3, 4)))
    found = Journal(tmp_path / "c", resume=True).weight("w")
    assert (found.values() == integers * [1, 2, 3]).all() and found.grid.paired
    assert isinstance(found.rows, FileTensor)  # or else the model would list it elsewhere


def test_a_disk_that_takes_no_checkpoint_does_not_cost_the_run(tmp_path, clock):
    (tmp_path / "file").touch()
    journal = Journal(tmp_path / "file" / "c")
    clock[0] = 10
    assert journal.result(lambda: {"n": 1}) == {"n": 1}
