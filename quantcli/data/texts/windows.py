"""Join running text into full windows, as a language model is trained and scored."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from quantcli.arrays import Array
from quantcli.data.reading import Reading
from quantcli.data.texts.tokens import Encoder
from quantcli.data.tokenizers import open_tokenizer
from quantcli.data.tokenizers.common import Tokenizer
from quantcli.graph.signature import has_cache, input_ports, output_ports

_FEWEST_WINDOWS = 2  # less text than this is taken for a list of prompts


def continues_text(reading: Reading) -> bool:
    """Whether the model is a causal language model."""
    if not any("logit" in port.name for port in output_ports(reading.model)):
        return False
    if reading.companions.hints.model.is_causal:
        return True
    return has_cache(input_ports(reading.model))


def rows_to_join(count: int, encoder: Encoder, reading: Reading) -> range | set[int]:
    """With --limit, a seeded sample of runs of rows, so that a large file is not all tokenized.

    A run has as many rows as a window has tokens, and so fills at least one.
    """
    width = encoder.max_length
    runs = reading.chosen(count // width)
    if len(runs) == count // width:
        return range(count)
    return {run * width + row for run in runs for row in range(width)}


def join_windows(
    lines: Iterable[tuple[str, str]], encoder: Encoder, reading: Reading
) -> Sequence[tuple[Array, str]]:
    """Each window's tokens, and where it starts. Empty if the text is too short."""
    tokenizer = open_tokenizer(reading.companions)
    opening = _opening(tokenizer)
    tokens = array("i")
    origins: list[str] = []
    room = max(encoder.max_length - len(opening), 1)
    for text, origin in lines:
        tokens.extend(tokenizer.encode((f"{text}\n",), special=False).ids)
        origins += [origin] * (-(-len(tokens) // room) - len(origins))
    count = len(tokens) // room
    if count < min(_FEWEST_WINDOWS, reading.config.limit or _FEWEST_WINDOWS):
        return []
    windows = np.frombuffer(tokens, np.intc)[: count * room].reshape(count, room)
    return [(np.r_[opening, windows[i]].astype(np.intc), origins[i]) for i in reading.chosen(count)]


def _opening(tokenizer: Tokenizer) -> list[int]:
    """The special tokens that come before every text."""
    marked = list(tokenizer.encode(("a",)).ids)
    plain = list(tokenizer.encode(("a",), special=False).ids)
    return marked[: marked.index(plain[0])] if plain and plain[0] in marked else []
