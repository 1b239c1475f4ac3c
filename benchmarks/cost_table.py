"""Measure a cost table for this CPU: python -m benchmarks.cost_table WORKLOAD_FOLDER ...

Kernels are priced as they run in whole models. Each workload is quantized under several plans,
and each plan is timed against the float model, by turns, in CPU time on one thread. The prices are
then fitted to those ratios. One that the plans say little about stays near the present table's.
"""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from quantcli.arrays import Array, Batch
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config
from quantcli.data.split import numbered
from quantcli.graph.layers import find_layers
from quantcli.graph.load import load_model
from quantcli.graph.prepare import prepare
from quantcli.numerics.formats import INT8_DYNAMIC, INT8_TOKEN, INT8_WEIGHTS
from quantcli.planning.planner import Planner
from quantcli.planning.prices import Prices
from quantcli.planning.targets.ort_prices import AVX2, VNNI
from quantcli.planning.timing import Timing
from quantcli.runtimes import Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.recipe import Recipe

RUNTIME = OnnxRuntime("a workload", threads=1)
BATCHES = 2
ROUNDS = 5
TIMING_ERROR = 0.04  # of a measured ratio
PRICE_ERROR = 0.5  # of the logarithm of a price in the present table
NUDGE = 0.01


@dataclass(frozen=True)
class Timed:
    workload: str
    plan: str
    speedup: float
    # Each is the predicted time, and then what each price adds to it when it doubles.
    float_parts: Array
    parts: Array

    def predicted(self, factors: Array) -> float:
        """The speedup, once the prices are multiplied by `factors`."""
        weights = np.append(1, factors - 1)
        return float(self.float_parts @ weights / (self.parts @ weights))


def recipes(planner: Planner) -> Iterator[tuple[str, Recipe]]:
    """Between them, they put each kind of layer on both sides, and vary the conversions."""
    planner = planner.with_lossy_connectors() or planner
    first = planner.plan().layers
    static = [layer for layer in planner.layers if first[layer.key].format.static]
    linear = [layer for layer in static if layer.kind == "linear"]
    half = len(static) // 2
    changes = {
        "early half in float": (static[:half], INT8_WEIGHTS),
        "late half in float": (static[half:], INT8_WEIGHTS),
        "every fourth in float": (static[1::4], INT8_WEIGHTS),
        "depthwise in float": ([layer for layer in static if layer.depthwise], INT8_WEIGHTS),
    }
    if len(linear) > half:
        changes["dynamic"] = (linear, INT8_DYNAMIC)
        changes["a scale a token"] = (linear, INT8_TOKEN)
        changes["a scale a token, where narrowing"] = (
            [layer for layer in linear if layer.fan_in > layer.outputs],
            INT8_TOKEN,
        )
    yield "as placed", Recipe(planner)
    for name, (layers, format) in changes.items():
        moves = {x.key: planner.moved(first[x.key], x, format, name) for x in layers}
        if moves:
            yield name, Recipe(planner, moves=moves)
    if not all(first[layer.key].format.static for layer in planner.layers if layer.convolves):
        everywhere = Planner(planner.model, planner.statistics, Config(placement="all"))
        yield "all on integers", Recipe(everywhere)


def speedup(reference: Session, session: Session, batches: Sequence[Batch]) -> float:
    def seconds(timed: Session) -> float:
        start = time.thread_time()
        for batch in batches:
            timed.run(batch)
        return time.thread_time() - start

    seconds(session)
    return float(np.median([seconds(reference) / seconds(session) for _ in range(ROUNDS)]))


def measure(folder: Path, prices: Prices) -> Iterator[Timed]:
    model = prepare(load_model(folder / "model.onnx"), RUNTIME.evaluate)
    batches = [dict(np.load(path)) for path in sorted(folder.glob("calib/*.npz"))[:BATCHES]]
    config = Config(threads=1)
    names = watched_tensors(model, find_layers(model), every_operator=False)
    planner = Planner(model, Observe(folder, config)(model, names, numbered(batches)), config)
    nudged = [replace(prices, **{k: v * (1 + NUDGE)}) for k, v in asdict(prices).items()]
    timing = Timing(planner, [prices, *nudged])

    def parts(times: Array) -> Array:
        return np.append(times[0], (times[1:] - times[0]) / NUDGE)

    reference = RUNTIME.open(model)
    for name, recipe in recipes(planner):
        measured = speedup(reference, RUNTIME.open(recipe.build()), batches)
        yield Timed(
            folder.name, name, measured, parts(timing.in_float()), parts(timing.of(recipe.plan))
        )


def fit(timings: Sequence[Timed]) -> Array:
    """The most probable factor for each price."""

    def surprises(logs: Array) -> Array:
        errors = [math.log(x.predicted(np.exp(logs)) / x.speedup) for x in timings]
        return np.append(np.divide(errors, TIMING_ERROR), logs / PRICE_ERROR)

    start = np.zeros(len(timings[0].parts) - 1)
    factors: Array = np.exp(least_squares(surprises, start, loss="soft_l1").x)
    return factors


def show(timings: Sequence[Timed], prices: Prices) -> None:
    factors = fit(timings)
    print("| Workload | Plan | Measured | Present table | Fitted | Fitted to the other workloads |")
    print("|---|---|---|---|---|---|")
    for workload in dict.fromkeys(x.workload for x in timings):
        unseen = fit([x for x in timings if x.workload != workload] or timings)
        for x in (x for x in timings if x.workload == workload):
            predictions = map(x.predicted, (np.ones_like(factors), factors, unseen))
            figures = " | ".join(f"{figure:.2f}" for figure in (x.speedup, *predictions))
            print(f"| {workload} | {x.plan} | {figures} |")
    for (name, price), factor in zip(asdict(prices).items(), factors, strict=True):
        print(f"{name}={float(f'{price * factor:.2g}'):g},")


def main() -> None:
    prices = (VNNI if RUNTIME.without_saturation() == RUNTIME else AVX2).prices
    show([x for folder in sys.argv[1:] for x in measure(Path(folder), prices)], prices)


if __name__ == "__main__":
    main()
