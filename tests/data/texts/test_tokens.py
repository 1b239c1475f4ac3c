import sys

import numpy as np
import pytest

from quantcli.errors import InputError
from tests.data.builders import graph, read, written

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "cats", "dogs", "chase", "sleep"]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: index for index, word in enumerate(WORDS)},
    },
}
IDS = "int64[n,s] input_ids"
BERT = f"{IDS}, int32[n,s] attention_mask, int64[n,s] token_type_ids"


@pytest.fixture
def encode(tmp_path):
    texts = written(tmp_path / "a.csv", "text,reply\ndogs chase cats,sleep\ncats,dogs\n")

    def encode(model, tokenizer=TOKENIZER, **options):
        file = tokenizer and str(written(tmp_path / "tokenizer.json", tokenizer))
        return read(texts, model, tokenizer=file, **options)

    return encode


def test_ids_are_padded_and_masked(encode):
    (batch,) = encode(BERT)
    assert batch["input_ids"].tolist() == [[1, 5, 6, 4, 2], [1, 4, 2, 3, 3]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]
    assert batch["attention_mask"].dtype == np.int32


def test_pairs_get_token_types(encode):
    (batch,) = encode(BERT, column=["text", "reply"])
    assert batch["input_ids"][0].tolist() == [1, 5, 6, 4, 2, 7, 2]
    assert batch["token_type_ids"].tolist() == [[0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (IDS, {}, [[[1, 5, 6, 4, 2]], [[1, 4, 2]]]),  # no mask, so no padding
        (IDS, {"max_length": 3}, [[[1, 5, 2]], [[1, 4, 2]]]),
        ("int64[1,4] x", {}, [[[1, 5, 6, 2]], [[1, 4, 2, 3]]]),
        ("int64[s] tokens", {}, [[1, 5, 6, 4, 2], [1, 4, 2]]),
    ],
)
def test_lengths(encode, model, options, expected):
    assert [ids.tolist() for b in encode(model, **options) for ids in b.values()] == expected


def padding(**settings):
    usual = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 0}
    return TOKENIZER | {"padding": usual | settings}


@pytest.mark.parametrize(
    ("model", "settings", "options", "expected"),
    [
        (IDS, {"strategy": {"Fixed": 6}}, {}, [1, 4, 2, 0, 0, 0]),
        (IDS, {"strategy": {"Fixed": 6}, "direction": "Left"}, {}, [0, 0, 0, 1, 4, 2]),
        (IDS, {"strategy": {"Fixed": 6}}, {"max_length": 4}, [1, 4, 2, 0]),
        (IDS, {"pad_to_multiple_of": 4}, {}, [1, 4, 2, 0]),
        ("int64[1,4] x", {"strategy": {"Fixed": 6}, "direction": "Left"}, {}, [0, 1, 4, 2]),
        (BERT, {"strategy": {"Fixed": 128}}, {}, [1, 4, 2, 0, 0]),  # the mask would hide the rest
    ],
)
def test_the_tokenizers_padding_is_kept(encode, model, settings, options, expected):
    last = encode(model, padding(**settings), **options)[-1]
    assert next(iter(last.values()))[-1].tolist() == expected


def test_left_padding_moves_the_mask_and_the_positions(encode):
    (batch,) = encode(f"{BERT}, int64[n,s] position_ids", padding(direction="Left"))
    assert batch["input_ids"].tolist() == [[1, 5, 6, 4, 2], [0, 0, 1, 4, 2]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 4], [0, 0, 0, 1, 2]]


def test_a_decoder_gets_positions_and_an_empty_cache(encode):
    extra = "int64[n,s] position_ids, float16[n,2,past,4] past_key, bool[1] use_cache_branch"
    (batch,) = encode(f"{BERT}, {extra}")
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 4]] * 2
    assert (batch["past_key"].shape, batch["past_key"].dtype) == ((2, 2, 0, 4), np.float16)
    assert batch["use_cache_branch"].tolist() == [False]


def test_another_models_tokenizer(encode):
    model = graph(f"g ({IDS}) => (y) {{ y = Gather(t, input_ids) }}", t=np.ones((6, 2)))
    with pytest.raises(InputError, match="gave the token 6, but the model knows only 6"):
        encode(model)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (BERT, {"tokenizer": None}, "Give it with --tokenizer"),
        (BERT, {"tokenizer": {"model": 1}}, "not a working tokenizer.json"),
        (BERT, {"max_length": 1}, "leaves no room for text"),
        (f"{IDS}, float[n,4] boxes", {}, "cannot fill the model's input boxes"),
        ("int64[1,4] input_ids", {"max_length": 9}, "takes 4 tokens"),
    ],
)
def test_bad_input(encode, model, options, cause):
    with pytest.raises(InputError, match=cause):
        encode(model, **options)


def test_the_missing_extra_is_named(encode, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"quantcli\[text\]"):
        encode(BERT)
