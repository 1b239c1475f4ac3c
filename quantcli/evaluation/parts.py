"""Find the slices of an output that live on different scales, such as boxes beside scores.

Energy summed over the whole tensor is all the boxes', and would hide ruined scores.
"""

import numpy as np

from quantcli.arrays import Array

_MIN_GAP = 8.0
_MAX_CUTS = 2
# The RMS of a few values is often near zero by chance: with n of them, a gap of g turns up about
# once in g**n outputs. Below four values an index, the gap must be wider to be believed.
_ODDS = _MIN_GAP**4
_SILENT = float(np.finfo(np.float32).eps)  # of the loudest index's RMS
_MAX_RUNS = 4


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


def slice_label(axis: int, indices: Array) -> str:
    """Sorted indices of an axis as a subscript: "[:, 4:84]", or "[:, (0, 2:5)]"."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    words = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else f"{run[0]}" for run in runs[:_MAX_RUNS]]
    if len(runs) > _MAX_RUNS:
        words.append(f"... {len(indices)} in all")
    subscript = words[0] if len(words) == 1 else f"({', '.join(words)})"
    return f"[{':, ' * axis}{subscript}]"
