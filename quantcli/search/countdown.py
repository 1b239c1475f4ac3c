"""Tell the progress display how long the whole run should still take."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from quantcli.progress import Progress, forecast

# About how long a stage takes, in trials. A step that is not listed is a trial and a little work.
_TRIALS = {
    "nearest rounding": 1.0,
    "task-ranges": 4.0,
    "gptq": 3.0,
    "adaround": 20.0,
    "ranking": 6.0,
    "verifying": 2.0,
}
_TRIALS_IN_A_STEP = 1.5


@dataclass(frozen=True)
class TimeBudget:
    end: float = math.inf  # of the search, by time.monotonic
    a_trial: float = 0  # seconds: a first guess
    afterwards: float = 0  # seconds, for the check of the model


class Countdown:
    def __init__(self, stages: Sequence[str], budget: TimeBudget, progress: Progress) -> None:
        self._stages = list(stages)
        self._budget = budget
        self._progress = progress
        self._started = time.monotonic()
        self._reached = 0

    def begin(self, stage: str) -> None:
        """The stages so far set the pace for the rest. One that is taken again changes nothing."""
        if stage not in self._stages[self._reached :]:
            return
        self._reached = self._stages.index(stage)
        trials = [_TRIALS.get(name, _TRIALS_IN_A_STEP) for name in self._stages]
        done = sum(trials[: self._reached])
        now = time.monotonic()
        a_trial = (now - self._started) / done if done else self._budget.a_trial
        searching = min(a_trial * (sum(trials) - done), max(self._budget.end - now, 0))
        forecast(self._progress, searching + self._budget.afterwards)
