import sys

import pytest

from quantcli.errors import InputError
from tests.data.builders import opened, read, written


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(code, data=None):
        file = written(tmp_path / "mine.py", code)
        return [batch["x"].tolist() for batch in read(data, "int64[n] x", loader=f"{file}:make")]

    return load


def test_a_generator(load):
    assert load("def make():\n  yield {'x': [1]}\n  yield {'x': [2, 3]}") == [[1], [2, 3]]


def test_the_function_is_given_the_paths(load, tmp_path):
    code = "def make(paths): return [{'x': list(p.read_bytes())} for p in paths]"
    assert load(code, written(tmp_path / "a.raw", b"\4\5")) == [[4, 5]]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def other(): pass", r"no function 'make' \(it has: other\)"),
        ("def make(:", "mine.py: raised SyntaxError"),
        ("def make():\n  yield {'x': [1]}\n  1 / 0", "mine.py:3: raised ZeroDivisionError"),
        ("def make(): raise SystemExit(4)", "mine.py:1: raised SystemExit"),
        ("def make(): pass", "returned NoneType"),
        ("def make(): yield {'z': 1}", "batch 1: has no array for the input 'x'"),
    ],
)
def test_faults_in_the_users_code(load, code, cause):
    with pytest.raises(InputError, match=cause):
        load(code)


def test_neighbours_can_be_imported_and_the_path_is_left_as_it_was(tmp_path):
    written(tmp_path / "loaders_neighbour.py", "VALUE = 7")
    code = "def f():\n    from loaders_neighbour import VALUE\n    yield {'x': [VALUE]}\n"
    before = list(sys.path)
    for batch in opened(None, "float[n] x", loader=f"{written(tmp_path / 'l.py', code)}:f"):
        assert batch["x"] == 7 and sys.path == before
    assert sys.path == before
