"""Share --time-limit between the search and the check that follows it."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from quantcli.evaluation.measure import EvalSet
from quantcli.search.countdown import TimeBudget

T = TypeVar("T")

_TIMED_BATCHES = 12  # about what measuring the speed runs, in batches of calibration
_FOR_HELD_OUT = 0.5  # of the limit, at most: a large --eval-data must not starve the search
_JUDGING_ENDS = 0.9  # of the limit: measuring the speed and writing the files come after it
_FEWEST_JUDGED = 8  # batches, however late it is


def search_budget(
    limit: float | None,
    started: float,
    *,
    opening: float,
    a_batch: float,
    judged: int,
    checked: int,
) -> TimeBudget:
    """The check opens models as the start did, runs `checked` batches twice, and times some more.

    `opening` and `a_batch` are the seconds that the start took, and a batch of calibration.
    """
    limit = limit or math.inf
    check = opening + a_batch * _TIMED_BATCHES + min(a_batch * checked, limit * _FOR_HELD_OUT)
    return TimeBudget(end=started + limit - check, a_trial=a_batch * judged, afterwards=check)


def within_limit(eval_set: EvalSet, limit: float, started: float, warnings: list[str]) -> EvalSet:
    """Its batches end when the time does, and `warnings` then gets one that says so."""
    if eval_set.labels:  # only the count of all the samples shows that they match their labels
        return eval_set

    def in_time(batches: Iterable[T]) -> Iterator[T]:
        for count, batch in enumerate(batches):
            if count >= _FEWEST_JUDGED and time.monotonic() >= started + limit * _JUDGING_ENDS:
                warnings.append(
                    f"--time-limit left time for only the first {count} batches of --eval-data. "
                    "`quantcli compare` judges the model on all of them."
                )
                return
            yield batch

    return replace(eval_set, batches=in_time(eval_set.batches))
