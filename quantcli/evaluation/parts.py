"""A part is some channels of some outputs, judged by one measure. The verdict is the worst's."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from quantcli.evaluation.interval import ErrorRate
from quantcli.report_types import Verdict

# required: it must be shown good.
# possible: a reading that may not be meant. It counts only where the data settles it.
# stand-in: it can vouch for answers that the data has too few of, but cannot condemn them.
Role: TypeAlias = Literal["required", "possible", "stand-in"]

_MOST_TIMES_MORE = 100


class Claim(NamedTuple):
    output: str
    channels: tuple[int, ...] | None = None  # None: all
    axis: int | None = -1  # of the channels; None if the output has no such axis


class Measure(NamedTuple):
    words: str
    good: float  # the least score of a good part
    broken: float  # a score below it is that of a broken one
    counted: bool = True  # its errors are changed answers, and not distances


@dataclass(frozen=True)
class PartScore:
    claims: tuple[Claim, ...]
    measure: Measure
    rate: ErrorRate | None  # None if the float model gave nothing to compare
    role: Role = "required"

    @property
    def verdict(self) -> Verdict:
        if self.rate is None:
            return "unverified"
        verdict = decide(self.measure, self.rate)
        if self.role == "stand-in" and verdict != "good":
            return "unverified"
        return verdict

    @property
    def counts(self) -> bool:
        return self.role != "possible" or self.verdict != "unverified"


def decide(measure: Measure, rate: ErrorRate) -> Verdict:
    """By the score, unless the samples are too few to tell."""
    if rate.high >= measure.good:
        without_worst = rate.as_score(rate.value - rate.step)
        one_sample_decides = measure.counted and rate.score < measure.good <= without_worst
        if rate.low < measure.broken or one_sample_decides:
            return "unverified"
    if rate.score >= measure.good:
        return "good"
    return "degraded" if rate.score >= measure.broken else "broken"


def samples_needed(measure: Measure, rate: ErrorRate) -> int | None:
    """How many would put the interval on one side of good; None if these do, or none would."""
    for times in np.geomspace(1, _MOST_TIMES_MORE, 41):
        more = rate.with_samples(math.ceil(times * rate.samples))
        if more.low >= measure.good or more.high < measure.good:
            return None if times == 1 else int(float(f"{more.samples:.2g}"))
    return None
