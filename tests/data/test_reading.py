import pytest

from quantcli.errors import InputError
from tests.data.builders import read, written


@pytest.mark.parametrize(
    ("name", "model"),
    [("a.npy", "float[n] x"), ("a.jpg", "float[n,3,8,8] x"), ("a.csv", "string[n] x")],
)
def test_git_lfs_pointers(tmp_path, name, model):
    path = written(tmp_path / name, "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=f"{name}: is a Git LFS pointer"):
        read(path, model)
