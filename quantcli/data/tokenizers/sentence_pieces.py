"""A SentencePiece model. Its library cuts text into pieces; transformers' classes number them."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from quantcli.data.companions import Companions
from quantcli.data.companions.parsing import object_in, unusable
from quantcli.data.tokenizers.common import PAD_TOKENS, Tokens, family_of
from quantcli.errors import first_line, missing_extra
from quantcli.files import refuse_lfs_pointer


class _Rules(NamedTuple):
    """The special tokens before a text, between the two of a pair, and at the end."""

    before: tuple[str, ...] = ()
    between: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    has_types: bool = False


_T5 = _Rules(between=("</s>",), after=("</s>",))
_BERT = _Rules(("[CLS]",), ("[SEP]",), ("[SEP]",), has_types=True)
_FAMILIES = {
    "albert": _BERT,
    "debertav2": _BERT,
    "gemma": _Rules(("<bos>",), ("<bos>",)),
    "llama": _Rules(("<s>",), ("<s>",)),
    "marian": _Rules(after=("</s>",)),
    "mistral": _Rules(("<s>",), ("<s>",)),
    "mt5": _T5,
    "t5": _T5,
    "xlmroberta": _Rules(("<s>",), ("</s>", "</s>"), ("</s>",)),
}


class SentencePieceTokenizer:
    def __init__(self, path: Path, companions: Companions, max_length: int | None) -> None:
        usual = "marian" if path.suffix == ".spm" else None
        self._family = family_of(path, companions, _FAMILIES, usual)
        self._library = _load(path)
        self._max_length = max_length
        config = companions.tokenizer_config
        self._numbers = self._numbering(path)
        added = {token.content: number for number, token in config.added_tokens_decoder.items()}
        self._numbers |= added
        self._pieces = {number: piece for piece, number in self._numbers.items()}
        self._lowers = config.do_lower_case
        if self._lowers is None:
            self._lowers = self._family == "albert"
        rules = _FAMILIES[self._family]
        if config.add_bos_token is False:
            rules = rules._replace(before=())
        if config.add_eos_token and not rules.after:
            rules = rules._replace(after=(config.special_tokens.get("eos_token", "</s>"),))
        self._rules = rules
        unknown = self._library.id_to_piece(self._library.unk_id())
        needed = {unknown, *rules.before, *rules.between, *rules.after}
        if missing := sorted(needed - set(self._numbers)):
            raise unusable(path, f"is not this tokenizer's vocabulary: it has no {missing[0]}")
        self._unknown = self._numbers[unknown]
        named = {*added, *config.special_tokens.values(), "<pad>"}
        self._special = needed | (named & set(self._numbers))
        whole = sorted(self._special, key=len, reverse=True)
        self._whole = re.compile(f"({'|'.join(map(re.escape, whole))})")
        self.usual_padding = next((self._numbers[t] for t in PAD_TOKENS if t in self._numbers), 0)

    def encode(self, texts: tuple[str, ...], *, special: bool = True) -> Tokens:
        rules = self._rules if special else _Rules()
        first = self._ids(texts[0])
        second = self._ids(texts[1]) if texts[1:] else []
        before, between, after = ([self._numbers[t] for t in tokens] for tokens in rules[:3])
        if len(texts) == 1:
            between = []
        if self._max_length:  # the longer of a pair is cut first
            room = max(self._max_length - len(before + between + after), 0)
            half = (room + 1) // 2 if len(first) > len(second) else room // 2
            first = first[: max(room - len(second), half)]
            second = second[: room - len(first)]
        head = before + first + between
        tail = second + after
        tail_type = int(rules.has_types and len(texts) > 1)
        return Tokens(head + tail, [0] * len(head) + [tail_type] * len(tail))

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = (self._pieces.get(token, "") for token in tokens)
        text = self._library.decode_pieces([p for p in pieces if p and p not in self._special])
        return text.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").strip()  # in another's pieces

    def _ids(self, text: str) -> list[int]:
        pieces: list[str] = []
        for part in self._whole.split(text):
            pieces += [part] if part in self._special else self._cut(part)
        return [self._numbers.get(piece, self._unknown) for piece in pieces]

    def _cut(self, text: str) -> list[str]:
        if self._family == "albert":
            text = unicodedata.normalize("NFKD", text)
            text = "".join(char for char in text if not unicodedata.combining(char))
        if self._family == "marian" and (language := re.match(">>.+?<<", text)):
            return [language[0], *self._cut(text[language.end() :])]
        return self._library.encode(text.lower() if self._lowers else text, out_type=str)

    def _numbering(self, path: Path) -> dict[str, int]:
        if self._family == "marian":
            numbers = object_in(path.with_name("vocab.json"))
            return {piece: n for piece, n in numbers.items() if isinstance(n, int)}
        pieces = self._library.id_to_piece(list(range(len(self._library))))
        if self._family == "xlmroberta":  # as fairseq numbers them
            pieces = ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:], "<mask>"]
        return {piece: number for number, piece in enumerate(pieces)}


def _load(path: Path) -> Any:
    try:
        import sentencepiece
    except ImportError as error:
        raise missing_extra(f"Reading {path}", "the sentencepiece package", "text") from error
    try:
        content = path.read_bytes()
        refuse_lfs_pointer(path, content)
        library = sentencepiece.SentencePieceProcessor()
        library.LoadFromSerializedProto(content)
    except (OSError, RuntimeError) as error:
        raise unusable(path, f"is not a SentencePiece model ({first_line(error, 120)})") from error
    return library
