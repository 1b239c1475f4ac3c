import pytest
from hypothesis import given

from quantcli.errors import InputError
from tests.data.builders import (
    assert_read_or_named,
    damaged,
    opened,
    quick,
    read,
    texts_in,
    written,
)

CONTENT = b'text,label\n"one, two",1\nthree;four\t5,2\n{"text": "five six"}\n["a", "b"]\n'


def test_limit_samples_rows_across_files(tmp_path):
    for name in "ab":
        written(tmp_path / f"{name}.txt", "".join(f"{name}{row:02}\n" for row in range(30)))
    texts = texts_in(tmp_path, limit=10)
    assert texts == texts_in(tmp_path, limit=10) == sorted(set(texts))
    assert (len(texts), {text[0] for text in texts}) == (10, {"a", "b"})


def test_bad_rows_are_counted_and_empty_ones_warned_of(tmp_path):
    path = written(tmp_path / "a.jsonl", '{"text": "a"}\n{oops\n{"text": null}\n{"text": "b"}\n')
    stream = opened(path, "string[n] s", skip_bad=True)
    assert [batch["s"].item() for batch in stream] == ["a", "b"]
    assert stream.origins == [f"{path}:1", f"{path}:4"]
    assert ["a.jsonl:2: is not JSON" in message for message in stream.skipped] == [True]
    assert "1 row(s) with no text were left out, the first on line 3" in stream.warnings[0]


def test_a_model_that_takes_no_text(tmp_path):
    with pytest.raises(InputError, match=r"cannot fill the model's input x .*0 column"):
        read(written(tmp_path / "a.txt", "it is late\n"), "float[n,2] x")


@pytest.mark.parametrize("suffix", ["txt", "csv", "jsonl"])
@quick
@given(content=damaged(CONTENT))
def test_damage_is_reported(tmp_path, suffix, content):
    assert_read_or_named(written(tmp_path / f"a.{suffix}", content), "string[n] s")
