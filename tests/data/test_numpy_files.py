import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from quantcli.data.numpy_files import open_arrays
from quantcli.errors import InputError
from tests.data.builders import assert_read_or_named, damaged, quick, read, written

each_format = pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])


def saved(save, array):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@each_format
@quick
@given(
    array=arrays.arrays(st.sampled_from(["<f4", ">f8", "i2", "?"]), arrays.array_shapes()),
    order=st.sampled_from("CF"),
)
def test_rows_equal_what_was_saved(tmp_path, save, array, order):
    path = written(tmp_path / "a.npz", saved(save, np.asarray(array, order=order)))
    stored, rows = open_arrays(path)["arr_0"], [len(array) - 1, 0]
    np.testing.assert_array_equal(stored[rows], array[rows])
    np.testing.assert_array_equal(stored.whole, array)


@each_format
@quick
@given(data=st.data())
def test_damage_is_reported(tmp_path, save, data):
    content = data.draw(damaged(saved(save, np.ones((4, 2), np.float32))))
    assert_read_or_named(written(tmp_path / "a.npz", content), "float[n,2] x", batch_size=2)


@each_format
def test_objects_are_never_unpickled(tmp_path, save):
    path = written(tmp_path / "a.npz", saved(save, np.array([{"x": 1}], object)))
    with pytest.raises(InputError, match=r"a\.npz: holds pickled"):
        read(path, "float[n] x")


def test_a_header_that_promises_terabytes_allocates_nothing(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="cut short: its header promises 4,000,000,000,000"):
        open_arrays(tmp_path / "a.npy")


def test_the_size_limit_spares_stacks_that_can_be_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("quantcli.data.reading.MAX_ARRAY_BYTES", 100)
    path, stack = tmp_path / "a.npz", np.ones((20, 2), np.float32)
    assert len(read(written(path, saved(np.savez, stack)), "float[n,2] x", batch_size=5)) == 4
    with pytest.raises(InputError, match=r"over the limit.*uncompressed"):
        open_arrays(written(path, saved(np.savez_compressed, stack)))
