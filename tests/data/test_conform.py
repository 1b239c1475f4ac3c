import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.data.conform import conform
from quantcli.errors import InputError
from quantcli.graph.signature import Port
from tests.data.builders import quick


def fitted(value, dtype, shape=None):
    return conform({"x": value}, [Port("x", np.dtype(dtype), shape)], "a.npz")["x"]


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (np.float64([0.5, np.inf]), "float32", [0.5, np.inf]),
        (np.int32([-7]), "int64", [-7]),
        (np.float32([3]), "int64", [3]),
        (np.int64([0, 1]), "bool", [False, True]),
        (np.array([1.5], ">f4"), "float32", [1.5]),
        (np.array(["é".encode()]), "object", ["é"]),
    ],
)
def test_safe_casts(value, dtype, expected):
    result = fitted(value, dtype)
    assert (result.dtype, result.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (np.float64([1e300]), "float32", "change its values"),
        (np.float32([0.5]), "int64", "change its values"),
        (np.int64([2]), "bool", "change its values"),
        (np.uint8([200]), "float32", "raw pixels"),
        (np.array(["1"]), "float32", "model's type"),
    ],
)
def test_unsafe_casts(value, dtype, cause):
    with pytest.raises(InputError, match=f"a.npz: input 'x'.*{cause}"):
        fitted(value, dtype)


@quick
@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["int8", "uint8", "int32", "uint64"]))
def test_an_integer_is_cast_exactly_when_it_fits(number, dtype):
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        assert fitted(np.int64([number]), dtype).tolist() == [number]
    else:
        with pytest.raises(InputError):
            fitted(np.int64([number]), dtype)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 1, 3)])
def test_a_batch_axis_is_added_or_dropped(shape):
    assert fitted(np.ones(shape), "float32", ("n", 3)).shape == (1, 3)


def test_channels_on_the_wrong_axis_get_a_hint():
    with pytest.raises(InputError, match=r"transpose it by \(0, 3, 1, 2\)"):
        fitted(np.ones((1, 8, 8, 3)), "float32", ("n", 3, 8, 8))


def test_unnamed_arrays_go_by_position_and_wrong_names_are_listed():
    ports = [Port(name, np.dtype("int64"), ()) for name in "ba"]
    assert conform({"arr_0": 5, "arr_1": 6}, ports, "f") == {"b": 5, "a": 6}
    with pytest.raises(InputError, match="no array for the input 'b'; it holds 'a', 'c'"):
        conform({"a": 5, "c": 6}, ports, "f")
