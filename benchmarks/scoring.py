"""Accuracy and speed of models on a workload's test batches."""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import chain, compress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx

from benchmarks import metrics, streams
from benchmarks.arrays import Array, Batch
from benchmarks.records import Figures, kept, kept_arrays, size_mb
from benchmarks.runtimes import Run, Runtime, ort, ort_one_thread
from benchmarks.tasks import TASKS, Task, detection

ROUNDS = 3
# A round holds as many batches as the float model runs in this time, within bounds.
ROUND_SECONDS = 6
FEWEST_BATCHES = 8
MOST_BATCHES = 48


def held_out_files(folder: Path) -> list[Path]:
    return sorted((folder / "test").glob("*.npz"))


def load_batch(file: Path) -> Batch:
    return dict(np.load(file))


def spread(files: Sequence[Path], count: int) -> Sequence[Path]:
    """At most `count` files, from all over the list."""
    count = min(count, len(files))
    return [files[index * len(files) // count] for index in range(count)]


def accuracy(folder: Path, model: Path, runtime: Runtime) -> Figures:
    """The reference is always the float model in ONNX Runtime."""
    truth = json.loads((folder / "truth.json").read_text())
    source = folder / "model.onnx"
    if truth["metric"] == "boxes":
        boxes = detection.kept_and_extra(float_answers(folder), all_answers(folder, runtime(model)))
        return {**boxes, "mb": size_mb(model)}
    if truth["metric"] == "lines":
        metadata = {entry.key: entry.value for entry in onnx.load(source).metadata_props}
        truth["alphabet"] = ["", *metadata["character"].splitlines(), " "]

    def predict(run: Run) -> list[Any]:
        batches = map(load_batch, held_out_files(folder))
        return [item for b in batches for item in metrics.predictions(truth["metric"], run(b), b)]

    wanted = kept(folder / "float-predictions.json", lambda: predict(ort(source)))
    found = wanted if model == source else predict(runtime(model))
    return {**metrics.figures(truth, found, wanted), "mb": size_mb(model)}


def task_of(folder: Path) -> Task:
    return TASKS[json.loads((folder / "truth.json").read_text())["metric"]]


def task_scores(folder: Path, model: Path, subset: Sequence[Path]) -> Figures:
    """The score against the float model, on the `whole` test set and on a `subset` of it."""
    task = task_of(folder)
    wanted = float_answers(folder)
    by_file = answers_by_file(folder, ort_one_thread(model))
    found = list(chain.from_iterable(by_file.values()))
    in_subset = [file in subset for file, answers in by_file.items() for _ in answers]
    return {
        "whole": task.score(wanted, found),
        "subset": task.score(list(compress(wanted, in_subset)), list(compress(found, in_subset))),
    }


def float_answers(folder: Path) -> list[Array]:
    return kept_arrays(
        folder / "float-answers.npz",
        lambda: all_answers(folder, ort_one_thread(folder / "model.onnx")),
    )


def all_answers(folder: Path, run: Run) -> list[Array]:
    return list(chain.from_iterable(answers_by_file(folder, run).values()))


def answers_by_file(folder: Path, run: Run) -> dict[Path, list[Array]]:
    task = task_of(folder)
    state = streams.state_of(folder)
    answers = {}
    for file in held_out_files(folder):
        batch = load_batch(file)
        outputs = streams.play(run, batch, state) if state else run(batch)
        answers[file] = task.answers(outputs, batch)
    return answers


def seconds(run: Run, batch: Batch) -> float:
    start = time.perf_counter()
    run(batch)
    return time.perf_counter() - start


def speedups(folder: Path, models: Mapping[str, Path], runtime: Runtime) -> list[Figures]:
    """For each round, each model's median over batches of float time / its own time."""
    runs = {name: runtime(path) for name, path in {"": folder / "model.onnx", **models}.items()}
    files = held_out_files(folder)
    first = load_batch(files[0])
    for run in runs.values():
        run(first)
    count = np.clip(ROUND_SECONDS // seconds(runs[""], first), FEWEST_BATCHES, MOST_BATCHES)
    rounds = []
    order = list(runs)
    for _ in range(ROUNDS):
        times = []
        for batch in map(load_batch, spread(files, int(count))):
            times.append({name: seconds(runs[name], batch) for name in order})
            order.append(order.pop(0))  # no model is always the first to read the batch
        rounds.append({name: median(t[""] / t[name] for t in times) for name in models})
    return rounds


def summarize(rounds: Sequence[Figures], peer: str | None, key: str) -> dict[str, Figures]:
    """Medians over rounds: each model's rate under `key`, and its `pace` against the peer."""
    result = {name: {key: median(rates[name] for rates in rounds)} for name in rounds[0]}
    if peer is not None and peer in result:
        for name, figures in result.items():
            figures["pace"] = median(rates[name] / rates[peer] for rates in rounds)
    return result
