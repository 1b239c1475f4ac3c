"""Runs of plain words from WikiText-2, to draw or to speak."""

from pathlib import Path


def plain_words(data: Path, part: str) -> list[str]:
    text = (data / f"wikitext2-{part}-head.txt").read_text()
    return [word for word in text.split() if word.isascii() and word.isalnum()]
