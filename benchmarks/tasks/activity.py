"""Notes and voice activity: the F1 of what is on in each frame. Shared silence earns nothing."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch

# The thresholds of the models' own decoders.
NOTE_THRESHOLD = 0.3
SPEECH_THRESHOLD = 0.5


def note_answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """Basic Pitch gives onsets, notes and contours, in that order."""
    return list(outputs[1] > NOTE_THRESHOLD)


def speech_answers(outputs: Sequence[Array], clip: Batch) -> list[Array]:
    return [outputs[0].ravel() > SPEECH_THRESHOLD]


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    before = np.concatenate(wanted)
    after = np.concatenate(found)
    return 200 * float((before & after).sum() / (before.sum() + after.sum()))
