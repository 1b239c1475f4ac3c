"""Run two models side by side, for `compare` and for the check that ends `quantize`."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.config.data import DataSettings
from quantcli.data.stream import BatchStream
from quantcli.data.user_code import load_function
from quantcli.evaluation.accuracy import Predictions, class_output
from quantcli.evaluation.error import Comparison, Criteria
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.tasks import recognise
from quantcli.evaluation.tasks.ctc import Ctc
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.generation import Generation
from quantcli.evaluation.tasks.tensor import Tensor, sorted_outputs
from quantcli.evaluation.verdict import judged, unmeasured
from quantcli.evaluation.views import ShownSample
from quantcli.evaluation.worst import WorstSamples
from quantcli.graph.load import Source
from quantcli.graph.signature import Signature
from quantcli.progress import Progress
from quantcli.runtimes import Session

_FIRST_BATCHES = 2  # to recognise the task by
_KEPT_BATCHES = 4  # for timing, and for looking inside the models


def open_labels(config: DataSettings) -> Labels | None:
    layout = config.encoding, config.delimiter, config.header
    return Labels(Path(config.labels), config.limit is not None, *layout) if config.labels else None


class Peeked:
    """A stream whose first batches can be looked at before it is read."""

    def __init__(self, stream: BatchStream) -> None:
        self.stream = stream
        self.origins: list[Sequence[str]] = []  # for each batch read so far
        self._rest = self._read()
        self.first = [copy.deepcopy(batch) for batch in islice(self._rest, _FIRST_BATCHES)]

    def __iter__(self) -> Iterator[Batch]:
        return chain(self.first, self._rest)

    def with_origins(self) -> Iterator[tuple[Batch, Sequence[str]]]:
        return ((batch, self.origins[number]) for number, batch in enumerate(self))

    def _read(self) -> Iterator[Batch]:
        seen = 0
        for batch in self.stream:
            self.origins.append(self.stream.origins[seen:])
            seen = len(self.stream.origins)
            yield batch


@dataclass(frozen=True)
class EvalSet:
    """What a model is checked on."""

    batches: Iterable[tuple[Batch, Sequence[str]]]  # each with where its samples came from
    total: int | None
    labels: Labels | None = None
    random: bool = False
    guessed: bool = False  # its images' preprocessing
    doubts: Sequence[str] = ()  # why a good score on it would not show a good model
    first: Sequence[Batch] = ()  # to try a runtime on


@dataclass
class Evaluation:
    measured: Measured
    batches: int = 0
    kept: list[Batch] = field(default_factory=list)  # a few, to time
    shown: list[ShownSample] = field(default_factory=list)  # the worst first
    warnings: Sequence[str] = ()


def criteria_of(
    source: Source, batches: Sequence[Batch], outputs: Sequence[Mapping[str, Any]], config: Config
) -> Criteria:
    """`outputs` are the float model's on `batches`, and are empty if it could not be run."""
    model = source.model
    evidence = Evidence(
        model, batches, outputs, source.path.absolute().parent, has_labels=bool(config.labels)
    )
    task = recognise(evidence, config.task) if outputs else Tensor(basis="the model was not run")
    metric = load_function(config.metric, "--metric") if config.metric else None
    return Criteria(task, metric, Signature(model), sorted_outputs(model))


def evaluate(
    sessions: Sequence[Session],
    eval_set: EvalSet,
    criteria: Criteria,
    show: int,
    progress: Progress,
) -> Evaluation:
    """The second session against the first. `show` is how many of the worst samples to keep."""
    comparison, worst = Comparison(criteria), WorstSamples(show)
    predictions, labels = (Predictions(), Predictions()), eval_set.labels
    by_text = (
        labels is not None
        and isinstance(criteria.task, Ctc | Generation)
        and not labels.are_classes
    )
    kept: list[Batch] = []
    origins: list[str] = []
    for batch, batch_origins in progress(eval_set.batches, "Measuring", eval_set.total):
        outputs = [session.run(batch) for session in sessions]
        origins += batch_origins
        if len(kept) < _KEPT_BATCHES:
            kept.append(copy.deepcopy(batch))  # a loader may fill the same arrays again
        for prediction, output in (
            zip(predictions, outputs, strict=True) if labels and not by_text else ()
        ):
            prediction.add(output, class_output(outputs[0]))
        run = comparison.add(batch, *outputs)
        if len(comparison.scored) == comparison.batches:
            worst.add(criteria.task, run, comparison.scored[-1], batch_origins)
    quality = comparison.quality()
    if eval_set.random:
        verdict, task = unmeasured(criteria.task, "the inputs were random")
    else:
        verdict, task = judged(comparison, eval_set.doubts)
    task["caveats"] += ["the images' preprocessing was guessed"] * eval_set.guessed
    if labels and not by_text:
        quality["reference_accuracy"] = predictions[0].accuracy(labels, origins)
        quality["accuracy"] = predictions[1].accuracy(labels, origins)
    elif labels and isinstance(criteria.task, Ctc | Generation) and task["samples"]:
        truths = labels.texts(task["samples"], origins) or []
        task["details"] |= criteria.task.against(comparison.scored, truths)
    measured = Measured(verdict, task, quality, unjudged=comparison.unjudged_outputs())
    return Evaluation(
        measured, comparison.batches, kept, worst.shown(), labels.warnings if labels else ()
    )
