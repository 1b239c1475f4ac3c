"""Image to image: 100 x the mean structural similarity (SSIM; Wang et al. 2004)."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.arrays import Array, Batch

# The paper's window and constants, for pixels from 0 to 1.
SIGMA = 1.5
LUMINANCE_FLOOR = 0.01**2
CONTRAST_FLOOR = 0.03**2


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """Pictures as they would be saved, with 8 bits a colour."""
    return list(np.round(255 * outputs[0].clip(0, 1)).astype(np.uint8))


def local_mean(planes: Array) -> Array:
    return gaussian_filter(planes, (0, SIGMA, SIGMA))


def similarity(a: Array, b: Array) -> float:
    mean_a = local_mean(a)
    mean_b = local_mean(b)
    variances = local_mean(a**2 + b**2) - mean_a**2 - mean_b**2
    covariance = local_mean(a * b) - mean_a * mean_b
    luminance = (2 * mean_a * mean_b + LUMINANCE_FLOOR) / (mean_a**2 + mean_b**2 + LUMINANCE_FLOOR)
    structure = (2 * covariance + CONTRAST_FLOOR) / (variances + CONTRAST_FLOOR)
    return float(np.mean(luminance * structure))


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    pairs = zip(wanted, found, strict=True)
    return 100 * float(np.mean([similarity(before / 255, after / 255) for before, after in pairs]))
