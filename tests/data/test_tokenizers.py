"""Tokenizers that have no tokenizer.json."""

import struct

import pytest

from quantcli.data.companions import Companions
from quantcli.data.tokenizers import open_tokenizer, text_decoder
from quantcli.errors import InputError
from tests.data.builders import written


def piece(text, kind):
    fields = (
        bytes([10, len(text.encode())]) + text.encode() + struct.pack("<BfBB", 21, -1, 24, kind)
    )
    return bytes([10, len(fields)]) + fields


PIECES = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("▁cats", 1), ("▁sleep", 1), ("▁", 1)]
MODEL = b"".join(piece(*entry) for entry in PIECES) + b"\x12\x02\x18\x01\x1a\x0a\x0a\x08identity"
WORD_PIECES = {"vocab.txt": "[UNK]\r\n[CLS]\r\n[SEP]\r\ncat\r\n##s\r\nsleep\r\n"}
BYTE_PAIRS = {
    "vocab.json": {t: n for n, t in enumerate(["<s>", "</s>", "a", "b", "Ġ", "ab", "Ġab"])},
    "merges.txt": "#version: 0.2\na b\nĠ ab\n",
}
MARIAN = {"source.spm": MODEL, "vocab.json": {"</s>": 0, "<unk>": 1, "▁sleep": 2, "▁cats": 7}}


def folder_of(tmp_path, files, kind=None, **config):
    for name, content in files.items():
        written(tmp_path / name, content)
    written(tmp_path / "tokenizer_config.json", {"tokenizer_class": kind} | config)
    return Companions.beside(tmp_path)


@pytest.mark.parametrize(
    ("files", "kind", "text", "ids"),
    [
        (WORD_PIECES, None, "cats sleep", [1, 3, 4, 5, 2]),
        (BYTE_PAIRS, "GPT2Tokenizer", "ab ab", [5, 6]),
        (BYTE_PAIRS, "RobertaTokenizerFast", "ab ab", [0, 5, 6, 1]),
        ({"spiece.model": MODEL}, "T5Tokenizer", "cats sleep", [3, 4, 2]),
        ({"tokenizer.model": MODEL}, "LlamaTokenizer", "cats sleep", [1, 3, 4]),
        ({"sentencepiece.bpe.model": MODEL}, "XLMRobertaTokenizer", "cats sleep", [0, 4, 5, 2]),
        (MARIAN, None, "cats sleep", [7, 2, 0]),
    ],
)
def test_there_and_back(tmp_path, files, kind, text, ids):
    tokenizer = open_tokenizer(folder_of(tmp_path, files, kind))
    assert list(tokenizer.encode((text,)).ids) == ids
    assert tokenizer.decode(ids) == text


@pytest.mark.parametrize(("lowers", "ids"), [(None, [1, 3, 2]), (False, [1, 0, 2])])
def test_letter_case(tmp_path, lowers, ids):
    tokenizer = open_tokenizer(folder_of(tmp_path, WORD_PIECES, do_lower_case=lowers))
    assert list(tokenizer.encode(("Cat",)).ids) == ids


def test_the_longer_of_a_pair_is_cut(tmp_path):
    tokenizer = open_tokenizer(folder_of(tmp_path, {"spiece.model": MODEL}, "T5Tokenizer"), 5)
    assert tokenizer.encode(("cats cats cats", "sleep")).ids == [3, 3, 2, 4, 2]


def test_unknown_rules_are_not_guessed(tmp_path):
    companions = folder_of(tmp_path, {"spiece.model": MODEL}, "PegasusTokenizer")
    with pytest.raises(InputError, match=r"spiece\.model: .*PegasusTokenizer's rules are not"):
        open_tokenizer(companions)
    assert text_decoder(companions)([3, 4]) == "3 4"
