"""A tokenizer.json, run by the tokenizers library."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from quantcli.data.tokenizers.common import PAD_TOKENS, Tokens
from quantcli.errors import InputError, first_line, missing_extra


class HuggingFaceTokenizer:
    def __init__(
        self, path: Path, content: Mapping[str, Any], max_length: int | None, cut_side: str
    ) -> None:
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra("Reading text", "the tokenizers package", "text") from error
        self._path = path
        # The file's own padding and truncation are replaced in the JSON, which, unlike the methods
        # that set them, is the same in every version of the library.
        cut = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0}
        truncation = cut | {"direction": cut_side} if max_length else None
        settings = {**content, "padding": None, "truncation": truncation}
        with self._blamed():
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            self._compiled = hasattr(loaded, "compile")  # from version 1.0
            self._library = loaded.compile() if self._compiled else loaded
            known = [*map(self._library.token_to_id, PAD_TOKENS), 0]
        self.usual_padding: int = next(token for token in known if token is not None)

    def encode(self, texts: tuple[str, ...], *, special: bool = True) -> Tokens:
        arguments = (texts,) if self._compiled and len(texts) > 1 else texts
        with self._blamed():
            encoding = self._library.encode(*arguments, add_special_tokens=special)
        return Tokens(encoding.ids, encoding.type_ids)

    def decode(self, tokens: Sequence[int]) -> str:
        with self._blamed():
            return self._library.decode(list(tokens), skip_special_tokens=True)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library raises plain Exception
            kind = "tokenizer.json" if self._path.suffix == ".json" else "vocabulary"
            raise InputError(
                f"{self._path}: is not a working {kind} ({first_line(error)}). Give the one that "
                "came with the model to --tokenizer."
            ) from error
