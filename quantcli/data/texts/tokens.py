"""Tokenize texts, and fill in whatever else a language model asks for."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports
from quantcli.data.reading import Reading, check_size
from quantcli.data.texts.implied import implied_input, is_implied
from quantcli.data.texts.lines import Row
from quantcli.data.tokenizers import open_tokenizer
from quantcli.errors import InputError
from quantcli.graph.demands import annotated_copy, demands_on, position_limit
from quantcli.graph.signature import Port, cache_capacity, ids_port, input_ports

DEFAULT_MAX_LENGTH = 512


def text_inputs(ports: Sequence[Port]) -> list[Port]:
    """The input for token ids, and then those that follow from it."""
    ids = ids_port(ports)
    if ids is None:
        return []
    return [ids, *(port for port in ports if port is not ids and _can_fill(port))]


def can_encode(ids: Port, ports: Sequence[Port]) -> bool:
    """Whether text can fill every input, and the package that tokenizes it is installed."""
    fills = all(port is ids or _can_fill(port) for port in ports)
    return fills and importlib.util.find_spec("tokenizers") is not None


class Encoder:
    """Makes a batch from texts, padded on the tokenizer's side."""

    def __init__(self, ids: Port, reading: Reading, *, is_tokenized: bool = False) -> None:
        """With `is_tokenized`, the data holds token ids, and no tokenizer is needed."""
        self._ids = ids
        self._ports = reading.ports
        unknown = [port for port in self._ports if port is not ids and not _can_fill(port)]
        if unknown:
            raise InputError(
                f"Text cannot fill the model's input {describe_ports(unknown)}. Make the batches "
                "in a --loader."
            )
        self.path = reading.companions.tokenizer_path
        model = annotated_copy(reading.model)
        value = next(value for value in model.graph.inputs if value.name == ids.name)
        tables = [size + add for size, add in demands_on(value).below if isinstance(size, int)]
        self._vocabulary = min(tables, default=None)
        self._fixed = ids.shape[-1] if ids.shape and isinstance(ids.shape[-1], int) else None
        longest = self._fixed or cache_capacity(input_ports(model)) or position_limit(model)
        asked = reading.config.max_length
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
        check_size(
            8 * (self._fixed or 0), f"{self.path}: its padding", "Lower it with --max-length."
        )
        self._tokenizer = None
        self._pad = self._padding.pad_id
        if is_tokenized:
            self._pad = self._pad or reading.companions.hints.model.pad_token_id or 0
        else:
            self._tokenizer = open_tokenizer(reading.companions, self.max_length)
            self._pad = self._tokenizer.usual_padding if self._pad is None else self._pad

    def __str__(self) -> str:
        source = f"tokenized by {self.path}" if self._tokenizer else "stored as token ids"
        side = "left" if self._pads_left else "right"
        if self._fixed:
            return f"{source}, padded on the {side} to {self._fixed} tokens"
        padded = ", padded on the left" if self._pads_left else ""
        return f"{source}, at most {self.max_length} tokens{padded}"

    def __call__(
        self, samples: Sequence[tuple[str, ...]], *, special: bool = True
    ) -> dict[str, Array]:
        """Without `special`, no tokens are added: a chat's template has written them."""
        assert self._tokenizer is not None
        tokens = [self._tokenizer.encode(texts, special=special) for texts in samples]
        return self.batch([ids for ids, _ in tokens], [types for _, types in tokens])

    def stored(self, rows: Sequence[Row]) -> dict[str, Array]:
        end = self.max_length
        return self.batch([row.ids[:end] for row in rows], [row.types[:end] for row in rows])

    def batch(self, rows: Sequence[Any], kinds: Sequence[Any] = ()) -> dict[str, Array]:
        """From each sample's token ids, and their types."""
        lengths = np.array(list(map(len, rows)))
        if lengths.max() > self.max_length:
            raise InputError(f"--max-length {self.max_length}: leaves no room for text. Raise it.")
        multiple = 1 if self.masked else self._padding.multiple
        width = self._fixed or min(-(-lengths.max() // multiple) * multiple, self.max_length)
        mask = np.arange(width) < lengths[:, None]
        mask = mask[:, ::-1] if self._pads_left else mask
        ids = np.full(mask.shape, self._pad)
        types = np.zeros(mask.shape, np.int64)
        ids[mask] = [token for row in rows for token in row]
        types[mask] = [kind for row in kinds for kind in row] or 0
        if self._vocabulary and ids.max(initial=0) >= self._vocabulary:
            source = self.path if self._tokenizer else "The data"
            mend = "--tokenizer" if self._tokenizer else "token ids, or the text with --column"
            raise InputError(
                f"{source}: gave the token {ids.max()}, but the model knows only "
                f"{self._vocabulary}. Give this model's own {mend}."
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
