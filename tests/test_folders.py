import pytest

from quantcli.errors import InputError
from quantcli.folders import MANIFEST, atomic_folder, check_folder


def write(path, name):
    with atomic_folder(path) as draft:
        (draft / name).write_text(name)


def test_our_own_folder_is_replaced_whole_or_not_at_all(tmp_path):
    write(out := tmp_path / "out", "a")
    write(out, "b")
    with pytest.raises(KeyboardInterrupt), atomic_folder(out) as draft:
        (draft / "c").touch()
        raise KeyboardInterrupt
    assert {path.name for path in tmp_path.rglob("*")} == {"out", "b", MANIFEST}


@pytest.mark.parametrize("name", ["a", "notes.txt"])
def test_a_changed_or_added_file_is_never_lost(tmp_path, name):
    write(out := tmp_path / "out", "a")
    (out / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}, which quantcli did not write"):
        write(out, "b")
    assert (out / name).read_text() == "mine"
    check_folder(out, reports=[out / name])


def test_inputs_and_files_are_refused(tmp_path):
    write(out := tmp_path / "out", "a")
    with pytest.raises(InputError, match="holds an input"):
        check_folder(out, [out / "a"])
    with pytest.raises(InputError, match="is a file"):
        check_folder(out / "a")
