"""Choose every layer's precision, in three steps.

measure    each layer's loss, and each move's time and bytes, into a table
allocate   choose from the table alone
verify     judge that choice on the whole model, correct the table, and allocate again
"""

from typing import NamedTuple

from quantcli.planning.timing import Timing
from quantcli.progress import Progress
from quantcli.report_types import FrontierPoint
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.frontier import frontier
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Trial
from quantcli.search.limits import Baseline, objective_for
from quantcli.search.measure import measure, raised
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import Sensitivities
from quantcli.search.size import layer_choices, weight_bytes
from quantcli.search.table import Selection
from quantcli.search.verify import Verifier


class Allocation(NamedTuple):
    detail: str
    frontier: list[FrontierPoint]
    out_of_reach: bool


class MixedPrecision:
    def __init__(self, start: Trial, sensitivities: Sensitivities, goal: Goal) -> None:
        self._start = start
        self._sensitivities = sensitivities
        self._goal = goal
        self._timing = Timing(start.recipe.planner)
        self._local_cpu = _local_cpu(start.recipe)
        self.table = measure(start.recipe, sensitivities, counts_time=goal.values_speed)
        weights = weight_bytes(layer_choices(start.recipe))
        baseline = Baseline(self._timing.in_float(), self._local_cpu, weights)
        objective = objective_for(self.table, baseline, goal)
        self._verifier = Verifier(self.table, objective, goal, start.judgement)
        self._trials = {self.table.unchanged: start}

    @property
    def best(self) -> Trial:
        """So far, for a search that is stopped."""
        return self._trials[self._verifier.best.selection]

    def run(self, judge: Judge, progress: Progress) -> Allocation:
        for selection in self._verifier.proposals():
            label = f"Trying {len(self.table.formats(selection))} layer(s) raised"
            self._trials[selection] = judge.trial(self._recipe(selection), progress, label)
            self._verifier.add(selection, self._trials[selection].judgement)
        points = frontier(self.table, self._verifier, self._goal, self._speedup)
        return Allocation(self._detail(), points, not self._goal.is_met(self.best.judgement))

    def _recipe(self, selection: Selection) -> Recipe:
        return raised(self._start.recipe, self.table.formats(selection), self._sensitivities)

    def _speedup(self, selection: Selection) -> float | None:
        if not (self.table.times and self._start.recipe.planner.target.cost_tables):
            return None
        speedups = self._timing.in_float() / self._timing.of(self._recipe(selection).plan)
        return float(speedups[self._local_cpu])

    def _detail(self) -> str:
        goal = self._goal
        count = len(self.table.formats(self._verifier.best.selection))
        done = f"{count} layer(s) raised in precision"
        if not goal.is_met(self.best.judgement):
            price = "" if goal.is_gate else " at a fair price"
            return f"{done}, to meet {goal.label}, which is out of reach{price}"
        if not count:
            return "no layer needed more precision, or was worth its cost"
        if goal.is_met(self._start.judgement):
            return f"{done}, at little cost"
        return f"{done}, to meet {goal.label}"


def _local_cpu(recipe: Recipe) -> int:
    """Which of the cost tables is for a CPU like this machine's."""
    runtime = OnnxRuntime("the CPU test")
    has_vnni = runtime.without_saturation() == runtime
    kinds = [table.has_vnni for table in recipe.planner.cost_tables]
    return kinds.index(has_vnni) if has_vnni in kinds else 0
