import pytest

from quantcli.config import Config
from quantcli.data.reading import Reading
from quantcli.errors import InputError
from tests.data.builders import read, taking, written


@pytest.mark.parametrize(
    ("name", "model"),
    [("a.npy", "float[n] x"), ("a.jpg", "float[n,3,8,8] x"), ("a.csv", "string[n] x")],
)
def test_git_lfs_pointers(tmp_path, name, model):
    path = written(tmp_path / name, "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=f"{name}: is a Git LFS pointer"):
        read(path, model)


@pytest.mark.parametrize("folder", [".", "onnx"])
def test_a_companion_file_is_found_beside_the_model(tmp_path, folder):
    file = written(tmp_path / "tokenizer.json", {})
    reading = Reading(taking("float x"), [], Config(), tmp_path / folder / "model.onnx")
    assert reading.companion(None, "tokenizer.json") == file
    assert reading.files == [file]
    with pytest.raises(InputError, match="absent: no such file"):
        reading.companion(str(tmp_path / "absent"), "tokenizer.json")
