import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import quick, texts_in, written


@quick
@given(
    texts=st.lists(st.text('a ,"\\\n\u2028é😀').map(lambda text: f"x{text}x"), min_size=1),
    wrap=st.sampled_from([str, lambda text: [text], lambda text: {"id": 1, "text": text}]),
    escaped=st.booleans(),
)
def test_strings_lists_and_objects_are_read_back(tmp_path, texts, wrap, escaped):
    content = "\n".join(json.dumps(wrap(text), ensure_ascii=escaped) for text in texts)
    assert texts_in(written(tmp_path / "a.jsonl", content)) == texts


def test_pairs(tmp_path):
    path = written(tmp_path / "a.jsonl", {"q": "who", "a": "me"})
    assert texts_in(path, column=["a", "q"]) == [("me", "who")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"text": [1]}', "has something other than a string"), ("[" * 5000, "is not JSON")],
    ids=["list", "nested"],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"a.jsonl:2: {cause}"):
        texts_in(written(tmp_path / "a.jsonl", f'{{"text": "fine"}}\n{line}'))
