"""Read a text file's lines, whatever line ending it was saved with."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from quantcli.data.reading import Reading, corrupt
from quantcli.data.texts.messages import Message
from quantcli.files import encoding_of, refuse_lfs_pointer

MAX_LINE_CHARACTERS = 2**26
_UNDECODED = re.compile("[\0\ud800-\udfff]")
_FENCE = re.compile(r"```\w*\s*")


class Row(NamedTuple):
    """One sample's text, pair of texts, chat or tokens, or why it has none."""

    line: int
    texts: tuple[str, ...]
    problem: str | None = None
    messages: Sequence[Message] = ()
    tools: Any = None  # with `documents`, for the chat's template
    documents: Any = None
    ids: Sequence[int] = ()
    types: Sequence[int] = ()  # of those tokens


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                refuse_lfs_pointer(path, file.read(24))
            self.encoding = encoding or encoding_of(path)
        except OSError as error:
            raise corrupt(path, f"cannot be read ({error.strerror})") from error

    def __str__(self) -> str:
        return str(self.path)

    def lines(self) -> Iterator[str]:
        """Bytes that do not decode are kept, so that only the rows that hold them are bad."""
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                fenced = None  # pasted from Markdown, code fence and all
                while line := file.readline(MAX_LINE_CHARACTERS):
                    if len(line) == MAX_LINE_CHARACTERS:
                        raise corrupt(self, f"has a line of over {len(line):,} characters")
                    # Joined files have marks in the middle, and DOS ends a file with Ctrl-Z.
                    line = line.lstrip("\ufeff").rstrip("\x1a")
                    is_fence = bool(_FENCE.fullmatch(line))
                    fenced = is_fence if fenced is None else fenced
                    yield "\n" if fenced and is_fence else line
        except (OSError, UnicodeError) as error:
            raise corrupt(self, f"cannot be read as {self.encoding} ({error})") from error


def open_text(path: Path, reading: Reading) -> TextFile:
    file = TextFile(path, reading.config.encoding)
    if file.encoding == "cp1252" and not reading.config.encoding:
        reading.warnings.append(
            f"{path}: is not UTF-8, and was read as Windows-1252. If that is wrong, name its "
            "encoding with --encoding."
        )
    return file


def make_row(line: int, *texts: str) -> Row:
    if any(_UNDECODED.search(text) for text in texts):
        return Row(line, (), "holds a NUL, or bytes in an encoding that --encoding must name")
    return Row(line, tuple(text.strip() for text in texts))


def plain_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield make_row(number, line)
