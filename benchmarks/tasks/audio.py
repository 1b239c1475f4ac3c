"""Audio: 100 x (1 - spectral convergence), over the whole set.

Spectral convergence is |S - S'| / |S|, in the Frobenius norm, where S holds the magnitudes of the
float model's short-time Fourier transform and S' those of the other model's.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch

FRAME, HOP = 1024, 256


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    return [wave.ravel() for wave in outputs[0]]


def magnitudes(wave: Array, length: int) -> Array:
    padded = np.pad(wave, (FRAME // 2, FRAME // 2 + length - len(wave)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME)[::HOP]
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME)))


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """A voice predicts its own durations, so the shorter of two waves ends in silence."""
    error = energy = 0.0
    for waves in zip(wanted, found, strict=True):
        before, after = (magnitudes(wave, max(map(len, waves))) for wave in waves)
        error += np.square(before - after).sum()
        energy += np.square(before).sum()
    return max(0.0, 100 * float(1 - np.sqrt(error / energy)))
