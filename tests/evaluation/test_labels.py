import numpy as np
import pytest

from quantcli.errors import InputError
from quantcli.evaluation.labels import Labels

ORIGINS = ["data/cat/1.png", "data/dog/1.png", "data/dog/2.png"]


@pytest.mark.parametrize(
    "text",
    [
        "3\n0\n\n7\n",
        "\ufefflabel\r\n3\r\n0\r\n7",
        "file,label\n2.png, 7\nunused.png,9\ndog/1.png,0\n./data/cat/1.png,3\n",
    ],
)
def test_text_forms(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text, "utf-8")
    assert Labels(path).for_samples(3, ORIGINS).tolist() == [3, 0, 7]


def test_a_sample_of_a_stack_keeps_its_rows(tmp_path):
    np.save(path := tmp_path / "labels.npy", np.array([[5.0], [6.0], [7.0]]))
    assert Labels(path, sampled=True).for_samples(2, ["x.npy[0]", "x.npy[2]"]).tolist() == [5, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("1\n-1\n1", "negative"),
        ("1\n2", "2 labels, but 3 samples"),
        ("1\ncat\n2", "'cat'"),
        ("1.png,1\n1.png,2", "two labels"),
        ("1.png,1", "no row for data/dog/2.png"),
    ],
)
def test_bad_text(tmp_path, text, cause):
    (path := tmp_path / "labels.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        Labels(path).for_samples(3, ORIGINS)


@pytest.mark.parametrize("array", [np.eye(3), np.array([0.5]), np.array([{}]), None])
def test_bad_arrays(tmp_path, array):
    if array is not None:
        np.save(tmp_path / "labels.npy", array)
    with pytest.raises(InputError, match=r"labels\.npy"):
        Labels(tmp_path / "labels.npy")
