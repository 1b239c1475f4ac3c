"""What a tokenizer's files say, apart from what the tokenizers library reads for itself."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec


class FixedLength(msgspec.Struct, frozen=True):
    length: int = msgspec.field(name="Fixed")


class Padding(msgspec.Struct, frozen=True, kw_only=True):
    strategy: FixedLength | str | None = None
    direction: Literal["Left", "Right"] = "Right"
    pad_id: int | None = None
    pad_to_multiple_of: int | None = None

    @property
    def length(self) -> int | None:
        """None: to the longest text of the batch."""
        if isinstance(self.strategy, FixedLength):
            return max(self.strategy.length, 0)
        return None

    @property
    def multiple(self) -> int:
        return max(self.pad_to_multiple_of or 1, 1)


class Truncation(msgspec.Struct, frozen=True, kw_only=True):
    direction: Literal["Left", "Right"] = "Right"


class TokenizerFile(msgspec.Struct, frozen=True, kw_only=True):
    """tokenizer.json."""

    padding: Padding = Padding()
    truncation: Truncation = Truncation()
    content: dict[str, Any] = {}  # all of it, for the tokenizers library


class AddedToken(msgspec.Struct, frozen=True):
    content: str
    special: bool = False


class NamedTemplate(msgspec.Struct, frozen=True):
    name: str
    template: str


class TokenizerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """tokenizer_config.json."""

    chat_template: str | list[NamedTemplate] = ""
    special_tokens: dict[str, str] = {}  # each by its key, such as bos_token
    source_lang: str | None = None

    # For a tokenizer that has no tokenizer.json. None leaves a key to the class.
    tokenizer_class: str | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool = True
    add_prefix_space: bool | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    padding_side: Literal["left", "right"] = "right"
    added_tokens_decoder: dict[int, AddedToken] = {}

    @property
    def default_template(self) -> str:
        if isinstance(self.chat_template, str):
            return self.chat_template
        return {entry.name: entry.template for entry in self.chat_template}.get("default", "")


class TemplateSource(NamedTuple):
    path: Path
    text: str


def special_tokens(content: dict[str, Any]) -> dict[str, Any]:
    """A token is saved as its text, or as an object that holds the text."""
    tokens: dict[str, Any] = {}
    for key, token in content.items():
        if key.endswith("_token") and isinstance(token, str):
            tokens[key] = token
        elif key.endswith("_token") and isinstance(token, dict):
            tokens[key] = token.get("content")
    return tokens


def pieces_by_number(vocabulary: object) -> dict[int, str]:
    """A map from pieces to numbers; or, from SentencePiece, a list of pieces and their scores."""
    if isinstance(vocabulary, list):
        return {n: str(entry[0]) for n, entry in enumerate(vocabulary) if isinstance(entry, list)}
    if isinstance(vocabulary, dict):
        return {number: piece for piece, number in vocabulary.items() if isinstance(number, int)}
    return {}
