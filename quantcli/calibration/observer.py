"""The monitor callback that gathers statistics."""

import enum
from collections import defaultdict
from collections.abc import Mapping

from quantcli.arrays import Array, Batch
from quantcli.calibration.statistics import TensorStatistics
from quantcli.calibration.summary import Summary, summarize
from quantcli.calibration.totals import Totals
from quantcli.graph.padding import padding_mask


class State(enum.Enum):
    INITIALIZED = "initialized"
    CALIBRATING = "calibrating"
    FROZEN = "frozen"
    QUANTIZED = "quantized"  # its statistics have been handed on, to make scales from


class Observer:
    """`axes` names the tensors that get statistics for each channel too."""

    def __init__(self, axes: Mapping[str, int]) -> None:
        self.state = State.INITIALIZED
        self.axes = axes
        self._totals: defaultdict[str, Totals] = defaultdict(Totals)
        self._frozen: dict[str, TensorStatistics] = {}
        self._number = 0
        self._mask: Array | None = None

    def begin(self, number: int, batch: Batch) -> None:
        """Announce the batch whose tensors come next."""
        self._start_calibrating("take a batch")
        self._number, self._mask = number, padding_mask(batch)

    def __call__(self, name: str, array: Array) -> None:
        self._require("take values", State.CALIBRATING)
        if summary := summarize(array, self.axes.get(name), self._mask):
            self.add(self._number, name, summary)

    def add(self, number: int, name: str, summary: Summary) -> None:
        """Take an array of batch `number` that another thread has summarized."""
        self._start_calibrating("take values")
        self._totals[name].add(number, summary)

    def absorb(self, tensors: Mapping[str, TensorStatistics]) -> None:
        """Take what an observer saw of other batches: in a stopped run, or on another machine."""
        self._start_calibrating("take statistics")
        for name, tensor in tensors.items():
            self._totals[name].absorb(tensor)

    def snapshot(self) -> dict[str, TensorStatistics]:
        """What has been seen so far, for another observer to absorb."""
        self._require("give a snapshot", State.INITIALIZED, State.CALIBRATING)
        return {name: totals.result() for name, totals in self._totals.items()}

    def freeze(self) -> None:
        self._require("freeze", State.INITIALIZED, State.CALIBRATING)
        self._frozen, self.state = self.snapshot(), State.FROZEN
        self._totals.clear()

    def statistics(self) -> dict[str, TensorStatistics]:
        """A tensor that was never seen has no entry."""
        self._require("give statistics", State.FROZEN, State.QUANTIZED)
        self.state = State.QUANTIZED
        return dict(self._frozen)

    def _start_calibrating(self, action: str) -> None:
        self._require(action, State.INITIALIZED, State.CALIBRATING)
        self.state = State.CALIBRATING

    def _require(self, action: str, *states: State) -> None:
        if self.state not in states:
            raise RuntimeError(f"An observer that is {self.state.value} cannot {action}.")
