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
        "# classes\n3.000000000000000000e+00\n0.000000000000000000e+00\n7.000000000000000000e+00\n",
        "The true classes of the three test images\n3.0\n0.0\n7.0\n",
        "3 0 7\n",
        "2.png;7,0\ndog\\1.png;0,0\ncat/1.png;3,0\n",
        "7\t2.png\n0\tdog/1.png\n3\tcat/1.png\n",
        "2.png   7\ndog/1.png 0\ncat/1.png 3\n",
        "7 2.png\n0 dog/1.png\n3 cat/1.png\n",
        "my photo.png 1\n2.png 7\ndog/1.png 0\ncat/1.png 3\nour two cats.png 3\n",
        "Test set,,\n,,\nwidth,Class ID,file\n64,7,2.png\n64,0,dog/1.png\n32,3,cat/1.png\n",
        "2.png,7,dog\ndog/1.png,0,pup\ncat/1.png,3,cat\n",
        ",0\n0,3\n1,0\n2,7\n",
        "1,3\n2,0\n3,7\n",
        'text,stars\n"Good, I think",3\nBad,0\nThe best,7\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_forms(tmp_path, text, encoding):
    (path := tmp_path / "labels.csv").write_text(text, encoding)
    labels = Labels(path)
    assert labels.for_samples(3, ORIGINS).tolist() == [3, 0, 7]
    assert (labels.are_classes, labels.texts(3, ORIGINS), labels.warnings) == (True, None, [])


def test_ids_are_matched_to_file_names_and_not_taken_in_order(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,label\n1,5\n2,6\n10,7\n")
    assert Labels(path).for_samples(3, ["1.png", "10.png", "2.png"]).tolist() == [5, 7, 6]


def test_flags_settle_the_layout(tmp_path):
    (path := tmp_path / "labels.csv").write_text("0\n3\n0\n7\n")  # as pandas saves a Series
    with pytest.raises(InputError, match="give --header"):
        Labels(path).for_samples(3, ORIGINS)
    assert Labels(path, header="yes").for_samples(3, ORIGINS).tolist() == [3, 0, 7]
    path.write_text("room 3\nroute 0\nexit 7\n")
    assert Labels(path, delimiter="space").for_samples(3, ORIGINS).tolist() == [3, 0, 7]
    assert Labels(path).texts(3, ORIGINS) == ["room 3", "route 0", "exit 7"]


@pytest.mark.parametrize(
    "text",
    [
        "Hello\nwell, it is late\nyes, at 10 or so\n",
        "transcript\nHello\nwell, it is late\nyes, at 10 or so\n",
        "u2.npz\twell, it is late\nu1.npz\tHello\nu3.npz\tyes, at 10 or so\n",
        "u2.npz well, it is late\nu1.npz Hello\nu3.npz yes, at 10 or so\n",
        "u2.npz,well, it is late\nu1.npz,Hello\nu3.npz,yes, at 10 or so\n",
        "id|speaker|transcript\nu2|4|well, it is late\nu1|9|Hello\nu3|4|yes, at 10 or so\n",
    ],
)
def test_transcripts(tmp_path, text):
    (path := tmp_path / "labels.txt").write_text(text)
    labels, origins = Labels(path), ["a/u1.npz", "a/u2.npz", "a/u3.npz"]
    assert labels.texts(3, origins) == ["Hello", "well, it is late", "yes, at 10 or so"]
    with pytest.raises(InputError, match="not a class number"):
        labels.for_samples(3, origins)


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
        ("1\n0.5\n2", "'0.5'"),
        ("a.png,4,1\nb.png,2,0", "more than one column"),
        ("a.png\nb.png\nc.png", "no column of labels"),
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
