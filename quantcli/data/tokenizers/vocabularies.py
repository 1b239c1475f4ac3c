"""Spell a vocab.txt, or a vocab.json with its merges.txt, as the tokenizer.json that it means."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from quantcli.data.companions import Companions
from quantcli.data.companions.parsing import object_in, text_of, unusable
from quantcli.data.companions.tokenizer import TokenizerConfig
from quantcli.data.tokenizers.common import family_of

_Json: TypeAlias = dict[str, Any]

_LIKE_BERT = (
    *("bert", "convbert", "distilbert", "electra", "ernie", "layoutlm", "lxmert"),
    *("megatronbert", "mobilebert", "mpnet", "squeezebert"),
)
_LIKE_ROBERTA = ("bart", "led", "longformer", "roberta")
_LIKE_GPT2 = ("codegen", "gpt2", "gptj", "gptneo", "opt", "whisper")
_WHOLE_WORDS = ("[PAD]", "[MASK]", "<pad>", "<mask>", "<unk>")
_CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"


def word_pieces(path: Path, companions: Companions) -> _Json:
    family = family_of(path, companions, _LIKE_BERT, usual="bert")
    config = companions.tokenizer_config
    pieces = text_of(path).removesuffix("\n").split("\n")
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    is_mpnet = family == "mpnet"
    first = config.special_tokens.get("cls_token", "<s>" if is_mpnet else "[CLS]")
    last = config.special_tokens.get("sep_token", "</s>" if is_mpnet else "[SEP]")
    unknown = config.special_tokens.get("unk_token", "[UNK]")
    ends = _ends(first, last, vocabulary, path)
    return {
        "version": "1.0",
        "added_tokens": _added(vocabulary, [first, last, unknown, *_WHOLE_WORDS], config),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.tokenize_chinese_chars,
            "strip_accents": config.strip_accents,
            "lowercase": config.do_lower_case is not False,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _as_roberta(ends) if is_mpnet else {"type": "BertProcessing"} | ends,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def byte_pairs(path: Path, companions: Companions) -> _Json:
    family = family_of(path, companions, (*_LIKE_GPT2, *_LIKE_ROBERTA, "clip"), usual=None)
    config = companions.tokenizer_config
    vocabulary = object_in(path.with_name("vocab.json"))
    lines = text_of(path.with_name("merges.txt")).split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    special = ["<s>", "</s>", "<pad>", "<unk>", "<mask>"] if family in _LIKE_ROBERTA else []
    content: _Json = {
        "version": "1.0",
        "added_tokens": _added(vocabulary, [*special, "<|startoftext|>", "<|endoftext|>"], config),
        "pre_tokenizer": as_bytes | {"add_prefix_space": bool(config.add_prefix_space)},
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    if family in _LIKE_ROBERTA:
        content["post_processor"] = _as_roberta(_ends("<s>", "</s>", vocabulary, path))
    elif family == "clip":
        ends = _ends("<|startoftext|>", "<|endoftext|>", vocabulary, path)
        words = {"type": "Split", "pattern": {"Regex": _CLIP_WORDS}, "behavior": "Removed"}
        steps = [words | {"invert": True}, as_bytes]
        normalizers = [{"type": "NFC"}, {"type": "Lowercase"}]
        content["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
        content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        content["post_processor"] = _as_roberta(ends)
        content["model"] |= {"end_of_word_suffix": "</w>", "unk_token": "<|endoftext|>"}
    elif config.add_bos_token:
        first = config.special_tokens.get("bos_token", "<|endoftext|>")
        content["post_processor"] = _starting_with(*_ends(first, first, vocabulary, path)["cls"])
    return content


def _ends(first: str, last: str, vocabulary: Mapping[str, int], path: Path) -> _Json:
    for token in (first, last):
        if token not in vocabulary:
            raise unusable(path, f"is not this tokenizer's vocabulary: it has no {token}")
    return {"cls": [first, vocabulary[first]], "sep": [last, vocabulary[last]]}


def _as_roberta(ends: _Json) -> _Json:
    return {"type": "RobertaProcessing", "trim_offsets": False, "add_prefix_space": False} | ends


def _starting_with(token: str, number: int) -> _Json:
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {token: {"id": token, "ids": [number], "tokens": [token]}},
    }


def _added(
    vocabulary: Mapping[str, int], usual: Sequence[str], config: TokenizerConfig
) -> list[_Json]:
    """The tokens that are matched whole, before any other step."""
    special = {*usual, *config.special_tokens.values()} & set(vocabulary)
    tokens = {vocabulary[token]: (token, True) for token in special}
    tokens |= {
        n: (token.content, token.special) for n, token in config.added_tokens_decoder.items()
    }
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [
        {"id": number, "content": text, "special": is_special} | plain
        for number, (text, is_special) in sorted(tokens.items())
    ]
