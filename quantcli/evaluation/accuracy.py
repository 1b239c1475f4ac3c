"""Both models against the user's labels: a classifier's accuracy, or the errors in a text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.errors import InputError
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.tasks.ctc import Ctc
from quantcli.evaluation.tasks.generation import Generation
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.report_types import Accuracy, Quality

_TOP = 5


class Labelled:
    def __init__(self, labels: Labels, task: Task) -> None:
        self._labels = labels
        is_text = not labels.are_classes
        self._text_task = task if is_text and isinstance(task, Ctc | Generation) else None
        self._wanted = Predictions()
        self._found = Predictions()
        self._origins: list[str] = []
        self._samples = 0

    def add(self, run: Run, origins: Sequence[str]) -> None:
        self._origins += origins
        self._samples += sample_count(run.batch)
        if self._text_task is None:
            output = class_output(run.wanted)
            self._wanted.add(run.wanted, output)
            self._found.add(run.found, output)

    def add_accuracies(self, quality: Quality) -> None:
        if self._text_task is None:
            quality["reference_accuracy"] = self._wanted.accuracy(self._labels, self._origins)
            quality["accuracy"] = self._found.accuracy(self._labels, self._origins)

    def text_errors(self, scored: Sequence[Scored], numbers: Sequence[int]) -> dict[str, float]:
        """`numbers` are the places in the data of the samples that were scored."""
        if self._text_task is None or not scored:
            return {}
        truths = self._labels.texts(self._samples, self._origins) or []
        return self._text_task.against(scored, [truths[number] for number in numbers])


class Predictions:
    """One model's five best classes for each sample."""

    def __init__(self) -> None:
        self._best: list[Array] = []
        self._classes: int | None = None  # unknown when the model gives only its choice

    def add(self, outputs: Mapping[str, Any], name: str) -> None:
        output = outputs[name]
        if output.dtype.kind in "iu":
            self._best.append(output.reshape(-1, 1))
            return
        scores = output.reshape(-1, output.shape[min(1, output.ndim - 1)])
        self._classes = scores.shape[1]
        best = np.argsort(-scores, axis=1, kind="stable")[:, :_TOP]
        best = np.where(np.isnan(scores).any(1, keepdims=True), -1, best)
        self._best.append(np.pad(best, [(0, 0), (0, _TOP - best.shape[1])], constant_values=-1))

    def accuracy(self, labels: Labels, origins: Sequence[str]) -> Accuracy:
        best = np.concatenate(self._best)
        truth = labels.for_samples(len(best), origins)
        if self._classes is not None and truth.max() >= self._classes:
            raise InputError(
                f"{labels.path}: has the label {truth.max()}, but the model has {self._classes} "
                "classes. Number the classes from 0, in the model's order."
            )
        hits = best == truth[:, None]
        top5 = 100 * float(hits.any(1).mean()) if (self._classes or 0) > _TOP else None
        return Accuracy(top1=100 * float(hits[:, 0].mean()), top5=top5)


def class_output(outputs: Mapping[str, Any]) -> str:
    """The first output with a row of scores for each sample, or else with a class number."""
    arrays = {k: v for k, v in outputs.items() if isinstance(v, np.ndarray) and v.size}
    for name, array in arrays.items():
        width = array.shape[min(1, array.ndim - 1)] if array.ndim else 1
        if array.dtype.kind == "f" and width > 1 and set(array.shape[2:]) <= {1}:
            return name
    for name, array in arrays.items():
        if array.dtype.kind in "iu" and set(array.shape[1:]) <= {1}:
            return name
    raise InputError(
        "--labels: no output holds class scores, shaped [samples, classes], or class numbers. "
        "Score this model with --metric FILE.py:FUNCTION."
    )
