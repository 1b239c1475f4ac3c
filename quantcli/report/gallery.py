"""The worst samples, laid out for the page: pictures side by side, and text with its marks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from quantcli.evaluation.views import Mark, ShownSample, View, data_url

_LONGEST_TEXT = 600
_CONTEXT = 120  # characters that a long text keeps on either side of a mark


class Piece(NamedTuple):
    text: str
    mark: Mark | None = None


class Pane(NamedTuple):
    title: str
    image: str | None  # a data URL
    pieces: list[Piece]


class Card(NamedTuple):
    origin: str
    input: Pane | None
    answers: list[Pane]  # the float model's, then the other's


def card(sample: ShownSample, other: str) -> Card:
    """`other` is what the page calls the model that was judged."""
    shown = sample.input
    if shown.text in (sample.origin, sample.wanted.text):  # the answers mark the input's own text
        shown = View("", shown.image)
    given = _pane("Input", shown) if shown.text or shown.image else None
    return Card(sample.origin, given, [_pane("Float", sample.wanted), _pane(other, sample.found)])


def _pane(title: str, view: View) -> Pane:
    image = data_url(view.image) if view.image else None
    return Pane(title, image, list(pieces(view.text, view.marks)))


def pieces(text: str, marks: Sequence[Mark]) -> Iterator[Piece]:
    """A long text loses the middle of its unmarked stretches, and never a mark."""
    keep = _CONTEXT if marks else _LONGEST_TEXT // 2

    def unmarked(stretch: str) -> Iterator[Piece]:
        if len(text) > _LONGEST_TEXT and len(stretch) > 2 * keep:
            yield Piece(f"{stretch[:keep]} … {stretch[-keep:]}")
        elif stretch:
            yield Piece(stretch)

    position = 0
    for mark in marks:
        yield from unmarked(text[position : mark.start])
        yield Piece(text[mark.start : mark.end], mark)
        position = mark.end
    yield from unmarked(text[position:])
