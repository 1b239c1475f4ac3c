"""Read a text file's lines in whichever encoding and line ending it was saved with."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from quantcli.data.reading import corrupt, refuse_lfs_pointer
from quantcli.errors import InputError

MAX_LINE_CHARACTERS = 2**26
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNDECODED = re.compile("[\0\ud800-\udfff]")
_FENCE = re.compile(r"```\w*\s*")


class Row(NamedTuple):
    """One sample's text or pair of texts, or why it has none."""

    line: int
    texts: tuple[str, ...]
    problem: str | None = None


def encoding_of(path: Path) -> str:
    """By its byte-order mark; else UTF-8, unless it looks like Excel's Western encoding."""
    try:
        with path.open("rb") as file:
            head = file.read(2**20)
    except OSError as error:
        raise corrupt(path, f"cannot be read ({error.strerror})") from error
    refuse_lfs_pointer(path, head)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head[:1024].count(b"\0") > 1:  # one stray NUL spoils only its row
        raise InputError(f"{path}: is binary, or UTF-16 with no mark. Save it as UTF-8 text.")
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
    wide = re.sub("[\0-\x7f]", "", text)
    # Western text has accents here and there; other scripts have long runs of high bytes.
    western = wide and not _UNDECODED.sub("", wide) and not re.search("[^\0-\x7f]{4}", text)
    return "cp1252" if western else "utf-8"


def read_lines(path: Path) -> Iterator[str]:
    """Bytes that do not decode are kept, so that only the rows that hold them are bad."""
    try:
        with path.open(encoding=encoding_of(path), errors="surrogateescape") as file:
            fenced = None  # pasted from Markdown, code fence and all
            while line := file.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise corrupt(path, f"has a line of over {MAX_LINE_CHARACTERS:,} characters")
                # Joined files have marks in the middle, and DOS ends a file with Ctrl-Z.
                line = line.lstrip("\ufeff").rstrip("\x1a")
                is_fence = bool(_FENCE.fullmatch(line))
                fenced = is_fence if fenced is None else fenced
                yield "\n" if fenced and is_fence else line
    except (OSError, UnicodeError) as error:
        raise corrupt(path, f"cannot be read as text ({error})") from error


def make_row(line: int, *texts: str) -> Row:
    if any(_UNDECODED.search(text) for text in texts):
        return Row(line, (), "holds a NUL, or bytes that are not UTF-8")
    return Row(line, tuple(text.strip() for text in texts))


def plain_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            yield make_row(number, line)
