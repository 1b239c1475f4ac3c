"""Audio: the distance between magnitude spectra, which ignores phase as the ear mostly does.

spectral convergence = |S_float - S_other| / |S_float|    (Arik et al. 2018)
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import RUINED
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, picture

_NAMES = re.compile("audio|wav|speech", re.IGNORECASE)
_FRAME = 1024
_HOP = 256
_FEWEST_SAMPLES = 2 * _FRAME


@dataclass(frozen=True)
class Audio(Task):
    name = "audio"
    measure = "likeness of the spectra"
    good = 90
    broken = 70
    least_samples = 4
    samples_wanted = 32
    counted = False
    needs_same_shapes = False

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays():
            if not array.ndim or not array.size:
                continue
            is_wave = array.shape[-1] >= _FEWEST_SAMPLES and math.prod(array.shape[1:-1]) <= 2
            if evidence.forced:
                return cls((name,), FORCED)
            if is_wave and (_NAMES.search(name) or evidence.last(name) == "Tanh"):
                return cls((name,), "its output is a waveform")
        return None

    @property
    def claims(self) -> tuple[Claim, ...]:
        return (Claim(self.outputs[0], axis=None),)

    def score(self, run: Run) -> Scored:
        ours, theirs = map(_spectra, run.pair(self.outputs[0]))
        pairs = list(zip(ours, theirs, strict=True))
        totals = np.array([np.square(wanted).sum() for wanted, _ in pairs])
        errors = np.fmin([_distance(*pair) for pair in pairs], RUINED * totals)
        return Scored(errors, totals, float(errors.sum()), float(totals.sum()))

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        rate = super().error_rate(scored)
        return rate and replace(rate, root=True)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        spectra = (_spectra(side)[sample] for side in run.pair(self.outputs[0]))
        wanted, found = (View("", picture(np.log(s.T[None, ::-1] + 1e-3))) for s in spectra)
        return wanted, found


def _spectra(waves: Array) -> Array:
    """As [samples, frames, frequencies]; a sample's channels follow one another."""
    waves = np.atleast_2d(waves)
    waves = waves.reshape(len(waves), -1).astype(np.float64)
    waves = np.pad(waves, [(0, 0), (0, max(0, _FRAME - waves.shape[1]))])
    frames = np.lib.stride_tricks.sliding_window_view(waves, _FRAME, 1)[:, ::_HOP]
    return np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))


def _distance(wanted: Array, found: Array) -> float:
    """Squared. A voice that holds one sound a little longer is no worse, so time may be warped."""
    if len(wanted) == len(found):
        return float(np.square(wanted - found).sum())
    # Each frame takes the same frame as the one before it, the next, or the one after that.
    energies = np.square(found).sum(1)
    best = np.append(0, np.full(len(found) - 1, np.inf))
    for frame in wanted:
        before = np.append([np.inf, np.inf], best)
        best = np.minimum(best, np.minimum(before[1:-1], before[:-2]))
        best = best + energies - 2 * found @ frame + frame @ frame
    return float(min(best[-1], np.square(wanted).sum() + energies.sum()))
