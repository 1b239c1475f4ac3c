"""Test a reading before trusting it: damage what a task claims to read, and see its score fall.

Some damage is harmless to some answers, as an offset is to a top-1, and a few samples can miss
more by chance. So channels count as read if any kind of damage to them is seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tally import scale_groups
from quantcli.evaluation.tasks.evidence import as_array, is_unit
from quantcli.evaluation.tasks.task import Run, Task


def _spread(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.std() or np.abs(finite).max() or 1) if finite.size else 1


# Each takes values with the channels last.
DAMAGES: dict[str, Callable[[Array], Array]] = {
    "shuffled": lambda values: np.roll(values, 1, -1),
    "zeroed": np.zeros_like,
    "shifted": lambda values: values + 2 * _spread(values),
    "scaled": lambda values: values / -3,
    "made constant": lambda values: np.full_like(values, values.max(initial=0)),
}


def unread_channels(task: Task, runs: Sequence[Run]) -> list[Claim]:
    """Those that the task does not claim, or whose damage it does not see.

    In `runs` both sides are the float model's outputs.
    """
    with np.errstate(all="ignore"):
        unread = [Claim(name) for name in task.outputs if not _is_claimed(task, name, runs[0])]
        if task.error_rate([task.score(run) for run in runs]) is None:
            return unread  # no answers to lose; if no later batch has any, nothing is verified
        for claim in task.claims:
            unread += [
                like for like in _like_channels(claim, runs) if not _is_read(task, like, runs)
            ]
    if task.counted:
        # A distance still holds for the channels that it sees. A choice among unlike ones does not.
        return [Claim(name) for name in dict.fromkeys(claim.output for claim in unread)]
    return unread


def damaged(run: Run, claim: Claim, damage: Callable[[Array], Array]) -> Run:
    output = run.pair(claim.output)[0].copy()
    values = output[..., None] if claim.axis is None else np.moveaxis(output, claim.axis, -1)
    channels = slice(None) if claim.channels is None else list(claim.channels)
    values[..., channels] = damage(values[..., channels])
    return replace(run, found={**run.found, claim.output: output})


def _is_claimed(task: Task, output: str, run: Run) -> bool:
    claims = [claim for claim in task.claims if claim.output == output]
    if any(claim.channels is None for claim in claims):
        return True
    channels = {channel for claim in claims for channel in claim.channels or ()}
    return bool(claims) and len(channels) == run.pair(output)[0].shape[claims[0].axis or 0]


def _is_read(task: Task, claim: Claim, runs: Sequence[Run]) -> bool:
    for damage in DAMAGES.values():
        scored = [task.score(damaged(run, claim, damage)) for run in runs]
        parts = [task.part(task.error_rate(scored)), *task.further_parts(scored)]
        if any(part.rate and part.rate.score < part.measure.good for part in parts):
            return True
    return False


def _like_channels(claim: Claim, runs: Sequence[Run]) -> list[Claim]:
    """Channels of very different scales are different things, though a task takes them for one."""
    output = as_array(runs[0].wanted[claim.output])
    assert output is not None
    is_whole = claim.channels is None and claim.axis is not None and output.ndim > 1
    if not is_whole or output.dtype.kind != "f" or not output.size or is_unit(output):
        return [claim]
    values = np.moveaxis(np.nan_to_num(output, posinf=0, neginf=0), claim.axis or 0, -1)
    values = values.reshape(-1, values.shape[-1])
    groups = scale_groups(np.einsum("ij,ij->j", values, values, dtype=np.float64), len(values))
    return [claim._replace(channels=tuple(group.tolist())) for group in groups] or [claim]
