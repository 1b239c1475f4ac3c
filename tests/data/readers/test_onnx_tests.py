import numpy as np
import pytest
from hypothesis import given
from onnx import TensorProto, numpy_helper

from quantcli.errors import InputError
from tests.data.builders import assert_read_or_named, damaged, quick, read, written

MODEL = "int64[1] a, int64[1] b"


def tensor(value, name=None):
    return numpy_helper.from_array(np.int64([value]), name).SerializeToString()


def test_inputs_go_by_name_or_else_by_number(tmp_path):
    for index, names in enumerate([("", ""), ("b", "a")]):
        folder = tmp_path / f"test_data_set_{index}"
        written(folder / "input_0.pb", tensor(1, names[0]))
        written(folder / "input_1.pb", tensor(2, names[1]))
        written(folder / "output_0.pb", tensor(9))
    assert read(tmp_path, MODEL) == [{"a": 1, "b": 2}, {"a": 2, "b": 1}]


def test_a_missing_input(tmp_path):
    with pytest.raises(InputError, match=r"needs input_0\.pb to input_1\.pb"):
        read(written(tmp_path / "input_0.pb", tensor(1)), MODEL)


def test_external_values_are_not_followed(tmp_path):
    proto = TensorProto(data_type=TensorProto.INT64, dims=[1], data_location=TensorProto.EXTERNAL)
    proto.external_data.add(key="location", value="values.bin")
    written(tmp_path / "values.bin", bytes(8))
    with pytest.raises(InputError, match="in another file"):
        read(written(tmp_path / "input_0.pb", proto.SerializeToString()), "int64[1] a")


@quick
@given(content=damaged(tensor(7, "a")))
def test_damage_is_reported(tmp_path, content):
    assert_read_or_named(written(tmp_path / "input_0.pb", content).parent, "int64[1] a")
