"""Run two models side by side, for `compare` and for the check that ends `quantize`."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from quantcli.arrays import Batch, sample_count
from quantcli.config import Config
from quantcli.config.data import DataSettings
from quantcli.data.companions import Companions
from quantcli.data.user_code import load_function
from quantcli.evaluation.accuracy import Labelled
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.error import Comparison
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.scores import Scores
from quantcli.evaluation.sieve import FITTED, Sieve, Sifted
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.evaluation.verdict import Doubts, Estimate, Ruling, judged, unmeasured
from quantcli.evaluation.views import ShownSample
from quantcli.evaluation.worst import WorstSamples
from quantcli.graph.load import Source
from quantcli.graph.signature import Signature
from quantcli.progress import Progress
from quantcli.report_types import Quality
from quantcli.runtimes import Session

SAME_DATA = "the same batches calibrated it"
_KEPT_BATCHES = 4  # for timing, and for looking inside the models


def open_labels(config: DataSettings) -> Labels | None:
    if not config.labels:
        return None
    return Labels(
        Path(config.labels),
        sampled=config.limit is not None,
        encoding=config.encoding,
        delimiter=config.delimiter,
        header=config.header,
    )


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
    fitted: Collection[str] = ()  # digests of the samples, or batches, that shaped the model
    from_search: Estimate | None = None  # the score on those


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
    metric = load_function(config.metric, "--metric") if config.metric else None
    if not outputs:
        return Criteria(Tensor(basis="the model was not run"), metric, Signature(source.model))
    companions = Companions.beside(source.path, config, as_hints=True)
    evidence = Evidence(source.model, batches, outputs, companions, has_labels=bool(config.labels))
    return replace(Criteria.of(evidence, config.task), metric=metric)


def evaluate(
    sessions: Sequence[Session],
    eval_set: EvalSet,
    criteria: Criteria,
    show: int,
    progress: Progress,
) -> Evaluation:
    """The second session against the first. `show` is how many of the worst samples to keep."""
    comparison = Comparison(criteria)
    sieve = Sieve(criteria, eval_set.fitted)
    unseen = _Share(criteria, show)
    fitted = _Share(criteria, show)
    labelled = Labelled(eval_set.labels, criteria.task) if eval_set.labels else None
    kept: list[Batch] = []
    samples = 0
    for batch, origins in progress(eval_set.batches, "Measuring", eval_set.total):
        wanted, found = (session.run(batch) for session in sessions)
        run = criteria.run(batch, wanted, found)
        comparison.add_errors(run)
        if len(kept) < _KEPT_BATCHES:
            kept.append(copy.deepcopy(batch))  # a loader may fill the same arrays again
        if labelled:
            labelled.add(run, origins)
        for sifted in sieve.sift(run):
            share = fitted if sifted.fitted else unseen
            share.add(sifted, _origin_of_each(origins, sample_count(batch)), first=samples)
        samples += sample_count(batch)

    share = unseen
    doubts = list(eval_set.doubts)
    if unseen.scores.samples >= min(criteria.task.least_samples, fitted.scores.samples):
        sieve.left_out[FITTED] = fitted.scores.samples
    else:
        share = fitted  # which can still show that the model is not good
        doubts += [] if SAME_DATA in doubts else [SAME_DATA]
    comparison.scores = share.scores
    quality = comparison.quality()
    all_doubts = Doubts(doubts, quality["not_compared"], +sieve.left_out, eval_set.from_search)
    ruling = judged(share.scores, all_doubts)
    measured = _measured(ruling, quality)
    if eval_set.random:
        verdict, task = unmeasured(criteria.task, "the inputs were random")
        measured = replace(measured, verdict=verdict, task=task)
    assert measured.task
    if eval_set.guessed:
        measured.task["caveats"].append("the images' preprocessing was guessed")
    if labelled:
        labelled.add_accuracies(quality)
        if share.scores.main and not eval_set.random:
            measured.task["details"] |= labelled.text_errors(
                share.scores.main.scored, share.numbers
            )
    warnings = eval_set.labels.warnings if eval_set.labels else ()
    shown = share.worst.shown(ruling.decider)
    return Evaluation(measured, comparison.batches, kept, shown, warnings)


class _Share:
    """Some of the samples, scored apart from the others."""

    def __init__(self, criteria: Criteria, show: int) -> None:
        self.scores = Scores(criteria)
        self.worst = WorstSamples(show, criteria)
        self.numbers: list[int] = []  # each sample's place in the data

    def add(self, sifted: Sifted, origins: Sequence[str], first: int) -> None:
        """`origins` are those of the whole batch, whose first sample has the number `first`."""
        self.numbers += (first + sifted.rows).tolist()
        own_origins = [origins[row] for row in sifted.rows]
        for scorer, badness in self.scores.add(sifted.run, sifted.samples).items():
            self.worst.add(scorer, sifted.run, badness, own_origins)


def _origin_of_each(origins: Sequence[str], samples: int) -> Sequence[str]:
    if len(origins) == samples:
        return origins
    source = origins[0] if origins else "the data"
    return [f"{source}, sample {number + 1}" for number in range(samples)]


def _measured(ruling: Ruling, quality: Quality) -> Measured:
    """An output that the task has scored was compared, though not value by value."""
    parts = ruling.task.get("parts", [])
    scored = {part["output"] for part in parts if part["score"] is not None}
    by_task_alone = [name for name in quality["not_compared"] if name in scored]
    for name in by_task_alone:
        del quality["not_compared"][name]
    return Measured(
        ruling.verdict, ruling.task, quality, unjudged=ruling.unjudged, by_task_alone=by_task_alone
    )
