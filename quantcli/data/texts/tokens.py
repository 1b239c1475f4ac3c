"""Tokenize texts, and fill in whatever else a language model asks for."""

import importlib.util
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.config.data import DataSettings
from quantcli.data.companions import Companions
from quantcli.data.conform import describe_ports
from quantcli.data.reading import Reading, check_size
from quantcli.data.texts.implied import implied_input, is_implied
from quantcli.errors import InputError, first_line, missing_extra
from quantcli.graph.demands import annotated_copy, demands_on, position_limit
from quantcli.graph.signature import Port, cache_capacity, input_ports

DEFAULT_MAX_LENGTH = 512
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")


def can_encode(ids: Port, ports: Sequence[Port]) -> bool:
    """Whether text can fill every input, and the package that tokenizes it is installed."""
    fills = all(port is ids or _can_fill(port) for port in ports)
    return fills and importlib.util.find_spec("tokenizers") is not None


class Encoder:
    """Makes a batch from texts, padded on the tokenizer's side."""

    def __init__(self, ids: Port, reading: Reading) -> None:
        self._ids, self._ports = ids, reading.ports
        unknown = [port for port in self._ports if port is not ids and not _can_fill(port)]
        if unknown:
            raise InputError(
                f"Text cannot fill the model's input {describe_ports(unknown)}. Make the batches "
                "in a --loader."
            )
        path = reading.companions.tokenizer_path
        if path is None:
            raise InputError(
                "Text needs the model's tokenizer, and there is no tokenizer.json beside the "
                "model. Give it with --tokenizer."
            )
        self.path = path
        model = annotated_copy(reading.model)
        value = next(value for value in model.graph.inputs if value.name == ids.name)
        tables = [size + add for size, add in demands_on(value).below if isinstance(size, int)]
        self._vocabulary = min(tables, default=None)
        self._fixed = ids.shape[-1] if ids.shape and isinstance(ids.shape[-1], int) else None
        longest, asked = (
            self._fixed or cache_capacity(input_ports(model)) or position_limit(model),
            reading.config.max_length,
        )
        if asked and self._fixed and asked > self._fixed:
            raise InputError(f"--max-length {asked}: the model takes {longest} tokens. Lower it.")
        if asked and longest and asked > longest:  # only inferred, so the user may know better
            reading.warnings.append(
                f"--max-length {asked}: the model seems to have only {longest} positions, and "
                "longer texts may fail. Lower it."
            )
        self.masked = any(port.role == "mask" for port in self._ports)
        self._padding = reading.companions.tokenizer_file.padding
        self._pads_left = self._padding.direction == "Left"
        # A mask hides padding, so its amount changes nothing. Without one it is part of the text.
        length = None if self.masked else self._padding.length
        usual = min(length or DEFAULT_MAX_LENGTH, longest or 2**62)
        self.max_length = asked or self._fixed or usual
        self._fixed = self._fixed or (self.max_length if length else None)
        check_size(8 * (self._fixed or 0), f"{path}: its padding", "Lower it with --max-length.")
        self._tokenizer = Tokenizer(reading.companions, self.max_length)
        self._pad = (
            self._tokenizer.usual_padding if self._padding.pad_id is None else self._padding.pad_id
        )

    def __str__(self) -> str:
        side = "left" if self._pads_left else "right"
        if self._fixed:
            return f"tokenized by {self.path}, padded on the {side} to {self._fixed} tokens"
        padded = ", padded on the left" if self._pads_left else ""
        return f"tokenized by {self.path}, at most {self.max_length} tokens{padded}"

    def __call__(
        self, samples: Sequence[tuple[str, ...]], special: bool = True
    ) -> dict[str, Array]:
        """Without `special`, no tokens are added: a chat's template has written them."""
        encodings = [self._tokenizer.encode(texts, special) for texts in samples]
        return self.batch([e.ids for e in encodings], [e.type_ids for e in encodings])

    def batch(self, rows: Sequence[Any], kinds: Sequence[Any] = ()) -> dict[str, Array]:
        """From each sample's token ids, and their types."""
        lengths = np.array(list(map(len, rows)))
        if lengths.max() > self.max_length:
            raise InputError(f"--max-length {self.max_length}: leaves no room for text. Raise it.")
        multiple = 1 if self.masked else self._padding.multiple
        width = self._fixed or min(-(-lengths.max() // multiple) * multiple, self.max_length)
        mask = np.arange(width) < lengths[:, None]
        mask = mask[:, ::-1] if self._pads_left else mask
        ids, types = np.full(mask.shape, self._pad), np.zeros(mask.shape, np.int64)
        ids[mask] = [token for row in rows for token in row]
        types[mask] = [kind for row in kinds for kind in row] or 0
        if self._vocabulary and ids.max(initial=0) >= self._vocabulary:
            raise InputError(
                f"{self.path}: gave the token {ids.max()}, but the model knows only "
                f"{self._vocabulary}. Give this model's own --tokenizer."
            )
        return {port.name: self._fill(port, ids, mask, types) for port in self._ports}

    def _fill(self, port: Port, ids: Array, mask: Array, types: Array) -> Array:
        if port is self._ids or port.role == "ids":
            return ids
        if port.role == "types":
            return types
        if port.role == "positions" and not self.masked:
            mask = np.ones_like(mask)  # the padding is then part of the text
        return implied_input(port, mask, ids.shape[1])


def _can_fill(port: Port) -> bool:
    return is_implied(port) or (port.role == "ids" and len(port.shape or ()) <= 2)


class Tokenizer:
    """A tokenizer.json that never pads, and cuts at `max_length` if there is one."""

    def __init__(self, companions: Companions | Path, max_length: int | None = None) -> None:
        if isinstance(companions, Path):
            companions = Companions(settings=DataSettings(tokenizer=str(companions)))
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra("Reading text", "the tokenizers package", "text") from error
        self._path = companions.tokenizer_path
        file = companions.tokenizer_file
        settings = dict(file.content)
        with self._blamed():
            # The file's own padding and truncation are replaced in the JSON, which, unlike the
            # methods that set them, is the same in every version of the library.
            side = file.truncation.direction
            cut = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0}
            settings["truncation"] = cut | {"direction": side} if max_length else None
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(settings | {"padding": None}))
            self._compiled = hasattr(loaded, "compile")  # from version 1.0
            self._library = loaded.compile() if self._compiled else loaded
            known = [*map(self._library.token_to_id, _PAD_TOKENS), 0]
        self.usual_padding: int = next(token for token in known if token is not None)

    def encode(self, texts: tuple[str, ...], special: bool = True) -> Any:
        """One text or a pair."""
        arguments = (texts,) if self._compiled and len(texts) > 1 else texts
        with self._blamed():
            return self._library.encode(*arguments, add_special_tokens=special)

    def decode(self, tokens: Sequence[int]) -> str:
        with self._blamed():
            return self._library.decode(list(tokens), skip_special_tokens=True)

    def opening(self) -> list[int]:
        """The special tokens that come before every text."""
        marked, plain = (list(self.encode(("a",), special).ids) for special in (True, False))
        return marked[: marked.index(plain[0])] if plain and plain[0] in marked else []

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library raises plain Exception
            raise _unusable(self._path, error) from error


def _unusable(path: Path | None, error: Exception) -> InputError:
    return InputError(
        f"{path}: is not a working tokenizer.json ({first_line(error)}). Give the one that came "
        "with the model to --tokenizer."
    )
