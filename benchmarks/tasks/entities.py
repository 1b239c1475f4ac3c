"""Named entities: the F1 of whole entities, each with the same type, first token and last."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch


def entities(tags: Sequence[int]) -> Array:
    """Rows of type, first and last. Tag 0 is O, and then each type has a B tag and an I tag."""
    found: list[list[int]] = []
    for position, tag in enumerate(tags):
        if tag == 0:
            continue
        kind, is_inside = divmod(tag - 1, 2)
        if is_inside and found and found[-1][0] == kind and found[-1][2] == position - 1:
            found[-1][2] = position
        else:
            found.append([kind, position, position])
    return np.array(found, np.int64).reshape(-1, 3)


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """The marks that open and close a text are no words, so their tags are dropped."""
    lengths = batch["attention_mask"].sum(1)
    rows = zip(outputs[0].argmax(-1), lengths, strict=True)
    return [entities(tags[1 : length - 1].tolist()) for tags, length in rows]


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    shared = 0
    for before, after in zip(wanted, found, strict=True):
        shared += len(set(map(tuple, before)) & set(map(tuple, after)))
    return 200 * shared / (sum(map(len, wanted)) + sum(map(len, found)))
