"""Question answering: the percent of answers with the same first and last token."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch

SEPARATOR = 102  # BERT's [SEP], which ends the question and then the passage
LONGEST_ANSWER = 30  # tokens


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """The stretch of the passage whose start and end logits have the largest sum."""
    spans = []
    for tokens, starts, ends in zip(batch["input_ids"], outputs[0], outputs[1], strict=True):
        question_end, passage_end = np.flatnonzero(tokens == SEPARATOR).tolist()
        candidates = [
            (first, last)
            for first in range(question_end + 1, passage_end)
            for last in range(first, min(first + LONGEST_ANSWER, passage_end))
        ]
        sums = [starts[first] + ends[last] for first, last in candidates]
        spans.append(np.array(candidates[np.argmax(sums)]))
    return spans


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    return 100 * float(np.equal(wanted, found).all(1).mean())
