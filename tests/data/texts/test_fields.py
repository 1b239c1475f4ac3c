"""Text in the forms in which data sets store it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from quantcli.errors import InputError
from tests.data.builders import read, texts_in, written
from tests.data.texts.test_language_models import CHAT, words


@pytest.fixture(params=["jsonl", "json", "parquet"])
def stored(request, tmp_path):
    def stored(*rows):
        path = tmp_path / f"a.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(list(rows)), path)
            return path
        lines = "\n".join(map(json.dumps, rows))
        return written(path, lines if request.param == "jsonl" else json.dumps(rows, indent=1))

    return stored


def test_nested_text_is_found_and_an_id_is_not(stored):
    assert texts_in(stored({"id": "a", "data": {"post": "it is late"}})) == ["it is late"]
    assert texts_in(stored({"id": "a", "tokens": ["it", "is"], "tags": [1, 2]})) == ["it is"]
    with pytest.raises(InputError, match="has no column of text"):
        texts_in(stored({"name": "row_7", "label": "good", "data": [[0.5]]}))


def test_a_translation_needs_its_language(stored):
    path = stored({"id": "a", "translation": {"de": "es ist spät", "en": "it is late"}})
    assert texts_in(path, column=["en"]) == ["it is late"]
    with pytest.raises(InputError, match=r"translation\.de.*translation\.en.*--column"):
        texts_in(path)


def test_token_ids_need_no_tokenizer(stored):
    padded = {"input_ids": [9, 7, 8], "attention_mask": [0, 1, 1]}
    path = stored(padded, {"input_ids": [1, 2, 3, 4], "attention_mask": [1] * 4})
    (batch,) = read(path, "int64[n,s] input_ids, int64[n,s] attention_mask", max_length=3)
    assert batch["input_ids"].tolist() == [[7, 8, 0], [1, 2, 3]]
    assert batch["attention_mask"].tolist() == [[1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    "chat",
    [
        json.dumps(CHAT),
        list(map(json.dumps, CHAT)),
        [{"from": "human", "value": "chase"}, {"from": "gpt", "value": "dogs"}],
    ],
)
def test_chats_in_other_forms(stored, tmp_path, chat):
    turn = "{{ m.content }} {{ 'sleep' if m.role == 'assistant' }}"
    template = "{% for m in messages %}" + turn + "{% endfor %}"
    written(tmp_path / "chat_template.jinja", template)
    assert words(stored({"id": "a", "conversations": chat})) == ["chase dogs sleep"]
