"""Find the text in rows of JSON, Parquet or Arrow: plain, nested, as chats, or as token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from quantcli.data.reading import Reading
from quantcli.data.records.record import Cells, Records, column_names, flattened
from quantcli.data.texts.columns import choose_columns, is_prose
from quantcli.data.texts.lines import Row, make_row
from quantcli.data.texts.messages import messages_in, structure_in
from quantcli.errors import InputError
from quantcli.graph.signature import ids_port

_MASK = "attention_mask"
_TYPES = "token_type_ids"


@dataclass(frozen=True)
class TextFields:
    source: Records
    names: Sequence[str]

    def __str__(self) -> str:
        return f"column {' with '.join(map(repr, self.names))}"

    def rows(self) -> Iterator[Row]:
        for line, cells, problem in self.source.records([*self.names, "tools", "documents"]):
            yield Row(line, (), problem) if problem else self._row(line, flattened(cells))

    def _row(self, line: int, cells: Cells) -> Row:
        chosen = [cells.get(name) for name in self.names]
        if len(chosen) == 1 and (messages := messages_in(chosen[0])):
            tools = structure_in(cells.get("tools")) or None
            documents = structure_in(cells.get("documents")) or None
            return Row(line, (), messages=messages, tools=tools, documents=documents)
        texts = [text for cell in chosen if (text := _text(cell)) is not None]
        if len(texts) < len(chosen):
            return Row(line, (), f"has something other than a string or chat messages in {self}")
        return make_row(line, *texts)


@dataclass(frozen=True)
class TokenFields:
    """Text that is stored tokenized."""

    source: Records
    name: str
    drops_padding: bool  # a model with no mask takes the padding as part of its text

    def __str__(self) -> str:
        return f"column {self.name!r}, as token ids"

    def rows(self) -> Iterator[Row]:
        for line, cells, problem in self.source.records([self.name, _MASK, _TYPES]):
            yield Row(line, (), problem) if problem else self._row(line, cells)

    def _row(self, line: int, cells: Cells) -> Row:
        ids = cells.get(self.name) or []
        if not _are_ids(ids):
            return Row(line, (), f"has something other than token ids in column {self.name!r}")
        mask = cells.get(_MASK) if self.drops_padding else None
        mask = mask or [1] * len(ids)
        types = cells.get(_TYPES) or [0] * len(ids)
        if not all(_are_ids(values) and len(values) == len(ids) for values in (mask, types)):
            return Row(line, (), "has a mask or token types that do not match its token ids")
        real = [place for place, is_real in enumerate(mask) if is_real]
        if not real:
            return Row(line, ("",))
        return Row(line, (), ids=[ids[i] for i in real], types=[types[i] for i in real])


def text_fields(source: Records, reading: Reading) -> TextFields | TokenFields:
    """Stored token ids may be another tokenizer's, so text is preferred where it can be used."""
    head = source.head()
    asked = [name for name in reading.config.column if name not in source.media_columns]
    if not head:  # an empty shard
        return TextFields(source, asked or ["text"])
    tokens = _token_fields(source, head, asked, reading)
    if tokens and (asked or reading.companions.tokenizer_path is None):
        return tokens
    chats = [name for row in head for name, cell in row.items() if messages_in(cell)]
    if chats and not asked:
        return TextFields(source, ["messages" if "messages" in chats else chats[0]])
    try:
        return TextFields(source, _text_columns(source, head, asked, reading))
    except InputError:
        if tokens:
            return tokens
        raise


def _token_fields(
    source: Records, head: Sequence[Cells], asked: Sequence[str], reading: Reading
) -> TokenFields | None:
    port = ids_port(reading.ports)
    if port is None:
        return None
    is_masked = any(other.role == "mask" for other in reading.ports)
    for name in asked or (port.name, "input_ids"):
        if any(row.get(name) and _are_ids(row[name]) for row in head):
            return TokenFields(source, name, drops_padding=is_masked)
    return None


def _text_columns(
    source: Records, head: Sequence[Cells], asked: Sequence[str], reading: Reading
) -> list[str]:
    """Nested cells and lists count only if they are asked for, or no plain column holds prose."""
    names = column_names(head)
    body = [[c if isinstance(c := row.get(name), str) else "" for name in names] for row in head]
    if asked or not any(map(is_prose, zip(*body, strict=True))):
        rows = [flattened(row) for row in head]
        names = list(dict.fromkeys([*names, *column_names(rows)]))
        body = [[_text(row.get(name)) or "" for name in names] for row in rows]
        if not asked and reading.companions.tokenizer_path:  # a translation model names its source
            language = reading.companions.tokenizer_config.source_lang
            asked = [name for name in names if language and name.endswith(f".{language}")]
    asked = [_full_name(name, names) for name in asked]
    return [names[index] for index in choose_columns(source.path, asked, names, body)]


def _full_name(asked: str, names: Sequence[str]) -> str:
    """`en` will do for translation.en."""
    nested = [name for name in names if name.endswith(f".{asked}")]
    return nested[0] if len(nested) == 1 and asked not in names else asked


def _text(cell: Any) -> str | None:
    """A list of words is one text. Of a list of texts, such as captions, the first is taken."""
    if cell is None or cell == []:
        return ""
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return " ".join(cell) if fmean(len(item.split()) for item in cell) < 2 else cell[0]
    return cell if isinstance(cell, str) else None


def _are_ids(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(n, int) and 0 <= n < 2**31 for n in cell)
