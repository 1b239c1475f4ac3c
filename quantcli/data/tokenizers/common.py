"""What every tokenizer offers, and which of transformers' classes a folder's files are for."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from quantcli.data.companions import Companions
from quantcli.errors import InputError

PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")


class Tokens(NamedTuple):
    ids: Sequence[int]
    types: Sequence[int]


class Tokenizer(Protocol):
    usual_padding: int

    def encode(self, texts: tuple[str, ...], *, special: bool = True) -> Tokens:
        """One text or a pair. Without `special`, no tokens are added to it."""

    def decode(self, tokens: Sequence[int]) -> str: ...


def family_of(path: Path, companions: Companions, known: Collection[str], usual: str | None) -> str:
    """A bare vocabulary leaves the rules to its class, so an unknown class is not guessed at.

    `usual` is taken where no file names a class or a model.
    """
    name = companions.tokenizer_config.tokenizer_class or companions.hints.model.model_type or usual
    family = re.sub(r"tokenizer.*|[_-]", "", (name or "").lower())
    if family in known:
        return family
    cause = f"{name}'s rules are not built in" if name else "nothing names its class"
    raise InputError(
        f"{path}: is only a vocabulary, and {cause}. Write a tokenizer.json with transformers' "
        "AutoTokenizer.from_pretrained(...).save_pretrained(...), or give --data rows that hold "
        "input_ids."
    )
