import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import opened, quick, texts_in, written


@quick
@given(
    lines=st.lists(st.text('ab ,"é苯😀', min_size=1).map(str.strip).filter(bool), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n \n"]),
)
def test_lines_survive_any_encoding_and_ending(tmp_path, lines, encoding, end):
    assert texts_in(written(tmp_path / "a.txt", end.join(lines).encode(encoding))) == lines


def test_windows_1252_is_read_with_a_warning(tmp_path):
    stream = opened(written(tmp_path / "a.txt", "café €5".encode("cp1252")), "string[n] s")
    assert [batch["s"].item() for batch in stream] == ["café €5"]
    assert "Windows-1252" in stream.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("こんにちは、".encode("shift_jis"), "a.txt:1: .*--encoding must name"),
        (b"good\nb\0ad\n", "a.txt:2: holds a NUL"),
        ("hello".encode("utf-16-le"), "holds a NUL.*--encoding"),
    ],
)
def test_bytes_that_are_not_text(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        texts_in(written(tmp_path / "a.txt", content))


def test_only_a_fence_around_the_whole_file_is_dropped(tmp_path):
    assert texts_in(written(tmp_path / "a.txt", "```text\none\n```\n")) == ["one"]
    assert texts_in(written(tmp_path / "a.txt", "one\n```\n")) == ["one", "```"]


@pytest.mark.parametrize("text", ["→", "½ cup", "# coding: cp1252 é", "\x1b[0mé"])
def test_short_or_unusual_utf8_is_not_taken_for_windows_1252(tmp_path, text):
    assert texts_in(written(tmp_path / "a.txt", text)) == [text]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16-le", "shift_jis"])
@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.csv", "text\n")])
def test_any_other_encoding_can_be_named(tmp_path, encoding, name, header):
    file = written(tmp_path / name, f"{header}привет мир\n".encode(encoding))
    assert texts_in(file, encoding=encoding) == ["привет мир"]
