import numpy as np
import pytest

from quantcli.errors import InputError
from tests.data.builders import opened, read, written

MODEL = "float[n,2] x"


def test_a_batch_a_file_in_any_shape(tmp_path):
    for rows in (1, 40):
        np.savez(tmp_path / f"{rows}.npz", x=np.full((rows, 2), rows), label=[0])
    stream = opened(tmp_path, MODEL)
    assert [batch["x"].tolist() for batch in stream] == [[[1, 1]], [[40, 40]] * 40]
    assert stream.total == 2
    assert stream.notes == ["Arrays that no input of the model takes were ignored: 'label'."]


@pytest.fixture
def samples(tmp_path):
    for index in range(1, 4):
        np.save(tmp_path / f"{index}.npy", [index, 0])
    return tmp_path


def test_single_samples_are_gathered(samples):
    assert [b["x"][:, 0].tolist() for b in read(samples, MODEL, batch_size=2)] == [[1, 2], [3]]


def test_a_corrupt_file_stops_the_run_unless_skipped(samples):
    written(samples / "0.npy", "junk")
    with pytest.raises(InputError, match=r"0\.npy: is not a NumPy file.*--skip-bad"):
        read(samples, MODEL)
    stream = opened(samples, MODEL, skip_bad=True, batch_size=3)
    assert [batch["x"][:, 0].tolist() for batch in stream] == [[1, 2, 3]]
    assert ["0.npy" in message for message in stream.skipped] == [True]


def test_one_array_for_two_inputs(samples):
    with pytest.raises(InputError, match=r"1\.npy: holds one unnamed array"):
        read(samples, "float[n,2] x, float[n,2] z")
