import io

import numpy as np
import pytest

from quantcli.errors import InputError
from tests.data.builders import opened, read, written

MODEL = "float[n,1] x"


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "set [1]"
    for value, name in enumerate(["a.npy", "b.NPY", "deep/c.npy"]):
        with written(root / name, "").open("wb") as file:
            np.save(file, [[value]])
    for stray in (".DS_Store", "._a.npy", "__MACOSX/a.npy", "README.txt", "plot.png"):
        written(root / stray, "stray")
    return root


def values(data):
    return [batch["x"].item() for batch in read(data, MODEL)]


def test_a_nested_folder_is_read_in_order_without_its_strays(folder):
    (folder / "deep/loop").symlink_to(folder)
    assert values(folder) == [0, 1, 2]
    assert opened(folder, MODEL).notes == ["Passed over 2 other file(s): README.txt, plot.png."]


def test_globs_and_repeats(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert values(["**/*.npy", "a.npy"]) == [0, 2]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\0"])
def test_piped_paths_can_be_opened_twice(folder, monkeypatch, end):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{folder}/b.NPY{end}{folder}/deep{end}"))
    assert values("-") == values("-") == [1, 2]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent", "absent: no such file"),
        ("*.npz", "matches no file"),
        ("table.xlsx", "no samples found among table.xlsx.*--loader"),
        ("-", "no paths on standard input"),
    ],
)
def test_nothing_to_read(tmp_path, monkeypatch, source, cause):
    monkeypatch.chdir(written(tmp_path / "table.xlsx", "").parent)
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    with pytest.raises(InputError, match=cause):
        read(source, MODEL)


def test_two_kinds_that_both_suit_the_model_are_refused(folder):
    with pytest.raises(InputError, match="mixes arrays and images"):
        read([folder / "a.npy", folder / "plot.png"], "float[n,3,8,8] x")
