"""Image to image, such as super-resolution or denoising: SSIM and PSNR against the float output.

SSIM is that of Wang et al. (2004), with a uniform window of 7 x 7 pixels.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim, Measure, PartScore
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import at_most_ruined
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, enlarged, picture

_NAMES = re.compile("image|img|rgb|reconstruct|upscal|denois", re.IGNORECASE)
_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_LIKE_THE_INPUT = 0.7  # correlation
_WINDOW = 7
_CROP = 64
_VISIBLE_CHANGE = 1 / 255
_LEAST_ERROR = 1e-10  # mean square, as a share of the range's: 100 dB

# SSIM hardly sees a change of brightness or colour. These limits are 36.5 and 26 dB of PSNR.
_PIXELS = Measure("likeness of the pixels", good=98.5, broken=95, counted=False)
# Where the model changes its input little, so would one that did nothing score well.
_CHANGE = Measure("of the model's change to its input kept", good=50, broken=0, counted=False)


class _MeanSquares(NamedTuple):
    """For each image, as shares of the square of the pixels' range."""

    error: Array
    change: Array  # from the input to the float output; 0 where they cannot be compared


@dataclass(frozen=True)
class ImageToImage(Task):
    black: float = 0
    white: float = 1
    axis: int = 1  # of the colours
    image: str | None = None  # the input

    name = "image"
    measure = "SSIM"
    good = 97
    broken = 85
    least_samples = 4
    samples_wanted = 32
    counted = False
    linear = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays("fu"):
            if array.ndim != 4 or not array.size:
                continue
            axis = 1 if array.shape[1] <= 4 else 3
            if array.shape[axis] > 4 or min(_planes(array).shape[2:]) < _WINDOW:
                continue
            if evidence.forced:
                basis = FORCED
            elif evidence.describes("SuperResolution|ImageToImage"):
                basis = "its config says so"
            elif array.shape[axis] == 3 and _NAMES.search(name):
                basis = f"its output is a picture called {name!r}"
            elif evidence.image and _look_alike(evidence.batches[0][evidence.image], array):
                basis = "its output is a picture like its input"
            else:
                continue
            black, white = _pixel_range(evidence.rows(name, axis))
            return cls((name,), basis, black, white, axis, evidence.image)
        return None

    @property
    def claims(self) -> tuple[Claim, ...]:
        return (Claim(self.outputs[0], axis=self.axis),)

    def score(self, run: Run) -> Scored:
        wanted, found = map(self._pixels, run.pair(self.outputs[0]))
        errors = np.nan_to_num(1 - _ssim(wanted, found), nan=1).clip(0, 1)
        mean_squares = np.square(found - wanted).mean((1, 2, 3))
        change = np.zeros(len(wanted))
        given = self._pixels(run.batch[self.image]) if self.image else None
        if given is not None and given.shape[:2] == wanted.shape[:2]:
            change = np.square(wanted - _resized(given, wanted.shape[2:])).mean((1, 2, 3))
        signal = float(wanted.var((1, 2, 3)).sum())
        noise = at_most_ruined(float(mean_squares.sum()), signal)
        kept = _MeanSquares(np.fmin(mean_squares, 1), change)
        return Scored(errors, np.ones(len(errors)), noise, signal, kept)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        error, change = np.concatenate([batch.kept for batch in scored], 1)
        parts = [PartScore(self.claims, _PIXELS, ErrorRate.of_energies(error, np.ones(len(error))))]
        if change.mean() > _VISIBLE_CHANGE**2:
            parts.append(PartScore(self.claims, _CHANGE, ErrorRate.of_energies(error, change)))
        return parts

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        error = np.concatenate([batch.kept.error for batch in scored])
        ssim = 1 - np.concatenate([batch.errors for batch in scored]).mean()
        return {"PSNR, dB": float(_psnr(error).mean()), "SSIM": float(ssim)}

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        """The same crop of both, where they differ most."""
        from scipy.ndimage import uniform_filter  # slow to import

        wanted, found = (self._pixels(side)[sample] for side in run.pair(self.outputs[0]))
        squares = np.fmin(np.square(found - wanted), 1).mean(0)
        centre = np.unravel_index(uniform_filter(squares, _CROP // 4).argmax(), squares.shape)
        last = np.maximum(np.array(squares.shape) - _CROP, 0)
        top, left = (np.array(centre) - _CROP // 2).clip(0, last).tolist()
        ours, theirs = (
            enlarged(picture(side[:, top : top + _CROP, left : left + _CROP], limits=(0, 1)))
            for side in (wanted, found)
        )
        psnr = float(_psnr(np.array(squares.mean())))
        return View(f"crop at x {left}, y {top}", ours), View(f"PSNR {psnr:.1f} dB", theirs)

    def _pixels(self, images: Array) -> Array:
        """As [images, colours, height, width], with black at 0 and white at 1."""
        return (_planes(images).astype(np.float64) - self.black) / (self.white - self.black)


def _planes(images: Array) -> Array:
    return images if images.shape[1] <= 4 else np.moveaxis(images, 3, 1)


def _resized(images: Array, size: tuple[int, ...]) -> Array:
    """By the nearest pixel."""
    rows = np.arange(size[0]) * images.shape[2] // size[0]
    columns = np.arange(size[1]) * images.shape[3] // size[1]
    return images[:, :, rows[:, None], columns]


def _look_alike(given: Array, made: Array) -> bool:
    given, made = map(_planes, (given, made))
    if len(given) != len(made) or made.shape[1] < given.shape[1]:
        return False  # one map of a colour picture is a depth or a mask
    before = _resized(given, made.shape[2:]).mean(1).ravel()
    return bool(np.corrcoef(before, made.mean(1).ravel())[0, 1] > _LIKE_THE_INPUT)


def _pixel_range(pixels: Array) -> tuple[float, float]:
    """A usual range if the pixels fill a fair share of one, and else their own."""
    low, high = np.nanpercentile(pixels.astype(np.float64), [0.5, 99.5]).tolist()
    for black, white in _USUAL_RANGES:
        slack = (white - black) / 5
        if black - slack <= low and high <= white + slack and high - low >= slack:
            return black, white
    return (low, high) if high > low else (0, 1)


def _psnr(mean_squares: Array) -> Array:
    return -10 * np.log10(np.maximum(mean_squares, _LEAST_ERROR))


def _ssim(wanted: Array, found: Array) -> Array:
    """Of each image, for pixels from 0 to 1."""
    from scipy.ndimage import uniform_filter  # slow to import

    def local_mean(pixels: Array) -> Array:
        edge = _WINDOW // 2
        means: Array = uniform_filter(pixels, (1, 1, _WINDOW, _WINDOW))
        return means[:, :, edge:-edge, edge:-edge] if min(pixels.shape[2:]) > 2 * edge else means

    ours = local_mean(wanted)
    theirs = local_mean(found)
    squared_means = np.square(ours) + np.square(theirs)
    variances = local_mean(np.square(wanted) + np.square(found)) - squared_means
    covariance = local_mean(wanted * found) - ours * theirs
    luminance = (2 * ours * theirs + 0.01**2) / (squared_means + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    ssim: Array = (luminance * structure).mean((1, 2, 3))
    return ssim
