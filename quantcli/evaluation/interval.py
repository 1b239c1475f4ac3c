"""An error rate over a set of samples, with a 95% interval.

Errors come in clumps: the words of one sentence, the boxes of one image. So the variance is taken
between samples, and the interval is the gamma interval of Fay and Feuer (1997), which allows for
one more sample as bad as the worst. For errors that are counted one a sample it is the exact
Poisson interval: no error in 100 samples still allows a rate of 3.7%.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from quantcli.arrays import Array

_Z = 1.96
_RUINED = 1e4  # noise over signal, for values that are not finite


@dataclass(frozen=True)
class ErrorRate:
    value: float
    variance: float
    step: float  # what the worst sample adds to the rate
    samples: int
    root: bool = False  # it is a ratio of energies, and the score is that of amplitudes

    @classmethod
    def of(cls, errors: Array, totals: Array, counted: bool) -> "ErrorRate | None":
        """Both are [samples], or [samples, classes] for the mean of the classes' rates."""
        count = len(errors)
        if not count or not totals.any():
            return None
        errors = errors.reshape(count, -1).astype(np.float64)
        totals = totals.reshape(count, -1).astype(np.float64)
        occurs = totals.any(0)
        errors = errors[:, occurs]
        totals = totals[:, occurs]
        whole = totals.sum(0)
        shares = (errors / whole).mean(1)
        residuals = shares - (totals / whole * (errors.sum(0) / whole)).mean(1)
        variance = np.square(residuals).sum() * count / (count - 1) if count > 1 else shares[0] ** 2
        step = shares.max()
        if counted:
            # Where a sample holds n answers, a clump of sqrt(n) errors may yet come.
            clump = np.sqrt(np.maximum(whole / count, 1)) / whole
            step = max(step, clump.mean())
        return cls(float(shares.sum()), float(variance), float(step), count)

    @classmethod
    def of_energies(cls, noise: Array, signal: Array) -> "ErrorRate | None":
        """From each sample's squared error, and the squares that it is measured against."""
        most = _RUINED * signal.sum()
        rate = cls.of(np.fmin(noise, most), signal, counted=False)
        return rate and replace(rate, root=True)

    @property
    def score(self) -> float:
        return self.as_score(self.value)

    @property
    def low(self) -> float:
        return self.as_score(
            _gamma_quantile(self.value + self.step, self.variance + self.step**2, _Z)
        )

    @property
    def high(self) -> float:
        variance = max(self.variance, self.step * min(self.step, self.value))
        return self.as_score(_gamma_quantile(self.value, variance, -_Z))

    def as_score(self, rate: float) -> float:
        lost = math.sqrt(max(rate, 0)) if self.root else rate
        return 100 * (1 - min(lost, 1))

    def with_samples(self, samples: int) -> "ErrorRate":
        """What that many samples would show, if they were like these."""
        share = self.samples / samples
        return replace(
            self, variance=self.variance * share, step=self.step * share, samples=samples
        )


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """By the approximation of Wilson and Hilferty (1931)."""
    spread = (math.sqrt(variance) / (3 * mean)) ** 2 if mean else 0
    return mean * max(1 - spread + z * math.sqrt(spread), 0) ** 3
