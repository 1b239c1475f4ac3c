"""Audio: 100 x (1 - spectral convergence), over the whole set.

Spectral convergence is |S - S'| / |S|, in the Frobenius norm, where S holds the magnitudes of the
float model's short-time Fourier transform and S' those of the other model's.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.arrays import Array, Batch

FRAME = 1024
HOP = 256
BLOCK_HOP = 128  # between the blocks that DTLN gives


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    return [wave.ravel() for wave in outputs[0]]


def overlapped_answers(outputs: Sequence[Array], clip: Batch) -> list[Array]:
    """A streaming denoiser gives overlapping blocks, whose sum is the wave."""
    blocks = outputs[0].reshape(len(outputs[0]), -1)
    wave = np.zeros(BLOCK_HOP * (len(blocks) - 1) + blocks.shape[1], np.float32)
    for index, block in enumerate(blocks):
        start = index * BLOCK_HOP
        wave[start : start + len(block)] += block
    return [wave]


def magnitudes(wave: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, FRAME // 2), FRAME)[::HOP]
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME)))


def warped_error(before: Array, after: Array) -> float:
    """The least squared error along a path that moves on by 0, 1 or 2 frames at each step."""
    costs = cdist(before, after, "sqeuclidean")
    best = np.where(np.arange(len(after)) == 0, costs[0], np.inf)
    for row in costs[1:]:
        steps = np.lib.stride_tricks.sliding_window_view(np.r_[np.inf, np.inf, best], 3)
        best = row + steps.min(1)
    return float(best[-1])


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """A voice predicts its own durations, so waves of different lengths are aligned first."""
    error = energy = 0.0
    for waves in zip(wanted, found, strict=True):
        before, after = map(magnitudes, waves)
        same_length = len(before) == len(after)
        error += np.square(before - after).sum() if same_length else warped_error(before, after)
        energy += np.square(before).sum()
    return max(0.0, 100 * float(1 - np.sqrt(error / energy)))
