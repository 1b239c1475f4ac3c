"""Quantize each graph of a subject, on what that graph really receives."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from quantcli.config import Config
from quantcli.data.split import DataSplit
from quantcli.evaluation.criteria import Criteria
from quantcli.graph.load import Source
from quantcli.pipeline.build import Build, Job, build, finished, needs_ranges
from quantcli.pipeline.run_data import RunData, split_ahead
from quantcli.pipeline.samples import StoredSamples
from quantcli.pipeline.shapes import for_inputs_of
from quantcli.pipeline.subjects.subject import Subject
from quantcli.progress import Progress, silent

_LEAST_SECONDS = 1e-3  # a time limit must be above 0


class QuantizedGraph(NamedTuple):
    source: Source
    config: Config  # its own settings
    built: Build
    model: ir.Model


@dataclass(frozen=True)
class Fitted:
    graphs: Sequence[QuantizedGraph]
    data: RunData
    criteria: Criteria  # for the subject's answers
    data_split: DataSplit  # of its samples

    @property
    def learned(self) -> bool:
        """Whether the samples shaped any graph."""
        return any(graph.built.learned for graph in self.graphs)

    @property
    def saved_batches(self) -> set[str]:
        """The digests of the batches that the --calibration file was made from."""
        statistics = filter(None, (graph.built.saved for graph in self.graphs))
        return {digest for saved in statistics for _, digest in saved.batches}


class Schedule:
    """Hands each graph its checkpoint, and its share of --time-limit."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        started: float,
        progress: Progress = silent,
        checkpoint: Callable[[Subject, Source], Path | None] = lambda subject, graph: None,
    ) -> None:
        self._started = started
        self._progress = progress
        self._checkpoint = checkpoint
        efforts = [x.settings(graph).effort for x in subjects for graph in x.graphs]
        self._is_alone = len(efforts) == 1
        self._searches_left = sum(effort != "fast" for effort in efforts)

    def next(self, subject: Subject, graph: Source, config: Config) -> tuple[Config, Job]:
        job = Job(self._started, self._progress, self._checkpoint(subject, graph))
        if config.time_limit is None or self._is_alone:
            return config, job
        now = time.monotonic()
        left = max(self._started + config.time_limit - now, _LEAST_SECONDS)
        share = left / (self._searches_left + 1)  # the check gets one too
        self._searches_left -= config.effort != "fast"
        return replace(config, time_limit=share), replace(job, started=now)


def fit(subject: Subject, data: RunData, schedule: Schedule) -> Fitted:
    if subject.feeds_are_samples:
        (source,) = subject.graphs
        graph = _quantize_graph(subject, source, data, schedule)
        return Fitted([graph], data, graph.built.criteria, graph.built.data_split)

    data = replace(data, fitting=data.fitting and data.fitting.stored())
    criteria = subject.criteria(data.to_look_at.first if data.to_look_at else [])
    samples = None
    data_split = DataSplit(0, 0)
    if data.fitting:
        judged_in = criteria.task if data.sets_aside else None
        samples, data_split = split_ahead(data.fitting.stored(), judged_in)
    graphs = []
    for source in subject.graphs:
        feeds = samples and subject.feeds(source, _needed(samples, subject.settings(source)))
        own = RunData(feeds, is_builtin=data.is_builtin)
        graphs.append(_quantize_graph(subject, source, own, schedule))
    fitted = Fitted(graphs, data, criteria, data_split)
    if data.fitting and data.sets_aside and not (fitted.learned or data.is_builtin):
        # No sample is spoiled for the verdict, so it may have more than its usual share.
        unspoiled = data.fitting.stored().only(range(criteria.task.samples_wanted))
        return replace(fitted, data=replace(data, unspoiled=unspoiled))
    return fitted


def _quantize_graph(
    subject: Subject, source: Source, data: RunData, schedule: Schedule
) -> QuantizedGraph:
    config = subject.settings(source)
    if subject.name_of(source):
        config = for_inputs_of(source, config)
    if config.calibration:
        own_file = subject.statistics_file(Path(config.calibration), source)
        config = replace(config, calibration=str(own_file))
    config, job = schedule.next(subject, source, config)
    built = build(source, data, config, job)
    model = finished(built.outcome.recipe, source, config, job.progress)
    return QuantizedGraph(source, config, built, model)


def _needed(samples: StoredSamples, config: Config) -> StoredSamples:
    """A graph that learns nothing needs one sample, to check how it was prepared."""
    learns = needs_ranges(config) or config.effort != "fast" or config.rules
    return samples if learns else samples.only([0])
