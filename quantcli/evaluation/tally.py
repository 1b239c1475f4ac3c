"""Running sums of one tensor's signal and noise, whole and in the parts that differ in scale.

Where boxes lie beside scores, the energy of the whole is all the boxes', and hides ruined scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.report_types import OutputError, Part

MAX_DECIBELS = 200.0
_ROUNDING = 1e-5
_LARGEST = float(np.finfo(np.float32).max)
# Sums are float64, so that squares neither overflow nor vanish; a chunk's copies stay in cache.
_CHUNK_VALUES = 1 << 15
_MIN_GAP = 8.0
_MAX_CUTS = 2
# The RMS of a few values is often near zero by chance: with n of them, a gap of g turns up about
# once in g**n outputs. Below four values an index, the gap must be wider to be believed.
_ODDS = _MIN_GAP**4
_SILENT = float(np.finfo(np.float32).eps)  # of the loudest index's RMS
_MAX_RUNS = 4
_MOST_AXES_WITH_CLASSES = 3  # the last axis of an image is its width


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies, finite whatever they are."""
    if noise == 0:
        return MAX_DECIBELS
    if not signal / noise > 0:
        return -MAX_DECIBELS
    return max(-MAX_DECIBELS, min(MAX_DECIBELS, 10 * math.log10(signal / noise)))


@dataclass
class _Axis:
    energy: Array  # [signal or noise, index]
    values: int  # at each index


class Tally:
    """Takes pairs of arrays of one shape, with a batch axis and at least one more."""

    def __init__(self) -> None:
        self.values = 0  # finite in the reference
        self.size = 0
        self.discrete = False
        self._signal = 0.0
        self._noise = 0.0
        self._other = 0.0  # the other model's energy
        self._product = 0.0
        self._max_error = 0.0
        self._ruined = False
        self._unit_range = True
        self._agreed = 0
        self._trials = 0
        self._rank = 0
        self._axes: dict[int, _Axis] = {}  # those whose size has never changed

    def add(self, reference: Array, other: Array) -> None:
        if not reference.size:
            return
        self.size += reference.size
        if reference.dtype.kind in "biuOUS":
            self.discrete = True
            equal = reference == other
            self._agreed += int(equal.sum())
            self._trials += equal.size
            if reference.dtype.kind in "OUS":  # text is right or wrong
                reference = np.ones(equal.shape)
                other = equal
        width = reference.shape[-1]
        wanted = reference.reshape(-1, width)
        found = other.reshape(-1, width)
        by_row = np.empty((2, len(wanted)))
        by_column = np.zeros((2, width))
        step = max(1, _CHUNK_VALUES // width)
        with np.errstate(all="ignore"):
            for start in range(0, len(wanted), step):
                rows = slice(start, start + step)
                squares = self._add_rows(wanted[rows], found[rows])
                by_row[:, rows] = np.einsum("kij->ki", squares)
                by_column += np.einsum("kij->kj", squares)
            self._signal += float(by_row[0].sum())
            self._noise += float(by_row[1].sum())
            self._add_axes(reference.shape, by_row, by_column)

    def _add_rows(self, reference: Array, other: Array) -> Array:
        """Update the sums that have no axis; return the squares of signal and noise."""
        pair = np.array([reference, other], np.float64)
        wanted, found = pair
        energy = float(np.einsum("ij,ij->", found, found))
        product = float(np.einsum("ij,ij->", wanted, found))
        if math.isfinite(energy) and math.isfinite(product):
            self.values += wanted.size
            self._add_votes(reference.argmax(-1) == other.argmax(-1))
        else:
            self._clear_non_finite(pair)
            energy = float((found * found).sum())
            product = float((wanted * found).sum())
        self._other += energy
        self._product += product
        # ONNX Runtime's Sigmoid can pass either bound by a rounding error.
        self._unit_range = self._unit_range and max(-wanted.min(), wanted.max() - 1) <= _ROUNDING
        found -= wanted
        pair *= pair
        self._max_error = max(self._max_error, math.sqrt(pair[1].max()))
        return pair

    def _clear_non_finite(self, pair: Array) -> None:
        kept = np.isfinite(pair[0])
        broken = kept & ~np.isfinite(pair[1])
        self.values += int(kept.sum())
        self._ruined |= bool(broken.any())
        choices = np.where(kept, pair, -np.inf).argmax(-1)
        self._add_votes(((choices[0] == choices[1]) & ~broken.any(-1))[kept.any(-1)])
        pair[:, ~kept] = 0
        pair[1, broken] = 0

    def _add_votes(self, agreed: Array) -> None:
        if not self.discrete:
            self._agreed += int(np.count_nonzero(agreed))
            self._trials += agreed.size

    def _add_axes(self, shape: tuple[int, ...], by_row: Array, by_column: Array) -> None:
        if not self._rank:
            self._rank = len(shape)
            self._axes = {k: _Axis(np.zeros((2, shape[k])), 0) for k in range(1, len(shape))}
        for k, axis in list(self._axes.items()):
            if len(shape) != self._rank or shape[k] != axis.energy.shape[1]:
                del self._axes[k]
                continue
            axis.values += math.prod(shape) // shape[k]
            if k == len(shape) - 1:
                axis.energy += by_column
            else:
                axis.energy += by_row.reshape(2, math.prod(shape[:k]), shape[k], -1).sum((1, 3))

    def error(self) -> OutputError:
        parts = {} if self.discrete or self._unit_range else self._parts()
        listed = [part for group in parts.values() for part in group]
        last = self._axes.get(self._rank - 1)
        has_classes = last and last.energy.shape[1] > 1 and self._rank - 1 not in parts
        has_top1 = self.discrete or (has_classes and self._rank <= _MOST_AXES_WITH_CLASSES)
        agreement = 100 * self._agreed / self._trials if has_top1 else None
        if self._ruined:
            return OutputError(
                sqnr=-MAX_DECIBELS, cosine=0.0, max_error=_LARGEST, agreement=agreement
            )
        error = OutputError(
            sqnr=min([decibels(self._signal, self._noise), *(part["sqnr"] for part in listed)]),
            cosine=self._cosine(),
            max_error=min(self._max_error, _LARGEST),
            agreement=agreement,
        )
        if listed:
            error["parts"] = listed
        return error

    def _cosine(self) -> float:
        if self._noise == 0:
            return 1.0
        lengths = math.sqrt(self._signal) * math.sqrt(self._other)
        return max(-1.0, min(1.0, self._product / lengths)) if 0 < lengths < math.inf else 0.0

    def _parts(self) -> dict[int, list[Part]]:
        parts = {}
        for k, axis in self._axes.items():
            if groups := scale_groups(axis.energy[0], axis.values):
                parts[k] = [
                    Part(
                        label=_slice_label(k, group),
                        sqnr=decibels(*axis.energy[:, group].sum(1).tolist()),
                    )
                    for group in groups
                ]
        return parts


def scale_groups(energy: Array, values: int) -> list[Array]:
    """The indices of each scale, from the energy of `values` values at each; [] if only one."""
    rms = np.sqrt(energy)
    audible = np.flatnonzero(rms > _SILENT * rms.max())
    order = audible[np.argsort(rms[audible], kind="stable")]
    gaps = rms[order[1:]] / rms[order[:-1]]
    wide = np.flatnonzero(gaps >= max(_MIN_GAP, _ODDS ** (1 / values)))
    if not len(wide):
        return []
    cuts = np.sort(wide[np.argsort(gaps[wide], kind="stable")][-_MAX_CUTS:]) + 1
    return sorted((np.sort(group) for group in np.split(order, cuts)), key=lambda group: group[0])


def _slice_label(axis: int, indices: Array) -> str:
    """Sorted indices of an axis as a subscript: "[:, 4:84]", or "[:, (0, 2:5)]"."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    words = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else f"{run[0]}" for run in runs[:_MAX_RUNS]]
    if len(runs) > _MAX_RUNS:
        words.append(f"... {len(indices)} in all")
    subscript = words[0] if len(words) == 1 else f"({', '.join(words)})"
    return f"[{':, ' * axis}{subscript}]"
