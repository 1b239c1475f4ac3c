"""Load a subject as its user would, and measure it against the float model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.errors import InputError, TargetError
from quantcli.evaluation.check import Check
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.measure import EvalSet, Evaluation, evaluate
from quantcli.evaluation.verdict import unmeasured
from quantcli.graph.draws import is_random, with_fixed_draws
from quantcli.graph.load import Source
from quantcli.pipeline.speed import Timing, explain_speed, time_subjects
from quantcli.pipeline.subjects.subject import OpenSession, Subject
from quantcli.planning.targets import runtime_of
from quantcli.progress import Progress
from quantcli.report_types import RuntimeInfo
from quantcli.runtimes import Kernels, Session
from quantcli.runtimes.ort.half import has_bfloat16
from quantcli.runtimes.target_runtime import TargetRuntime

_RANDOM_BATCHES = 2  # to time on, when there is no data


def checking_runtime(config: Config, provider: str = "cpu") -> TargetRuntime:
    """A --min-speedup that cannot be measured there is refused now, and not after the work."""
    runtime = runtime_of(config, provider)
    if config.min_speedup:
        runtime.require_timing()
    return runtime


@dataclass(frozen=True)
class _Loaded:
    """A subject in the target's runtime, or in what stands in for that."""

    subject: Subject
    runtime: TargetRuntime
    kernels: Mapping[Source, Kernels]  # empty if the runtime cannot run models here
    info: RuntimeInfo

    def as_deployed(self, source: Source) -> Session:
        return self.kernels[source].session


@dataclass(frozen=True)
class Checker:
    subject: Subject
    criteria: Criteria
    runtime: TargetRuntime
    progress: Progress
    label: Callable[[Source], object] = lambda source: source.path  # for the other's graphs
    # Float graphs as they were prepared, to tell a gain from cleaning from one from quantizing.
    prepared: Mapping[Path, ir.Model] = field(default_factory=dict)

    def check(self, sources: Sequence[Source], eval_set: EvalSet | None) -> Check:
        """Any graphs against the subject's own. With no `eval_set`, only speed is measured."""
        open_float = cache(self._open_float)
        check, timing = self._measure(self.subject.with_sources(sources), eval_set, open_float)
        # The other model's sessions are closed by now, which makes room for these.
        if timing and timing.reference.source.path in self.prepared and self.runtime.is_reference:
            prepared = self.prepared[timing.reference.source.path]
            on_integers = any(layer.get("integer_kernel") for layer in check.layers)
            explain_speed(timing, open_float, prepared, self.runtime, on_integers=on_integers)
        return check

    def _measure(
        self, other: Subject, eval_set: EvalSet | None, open_float: OpenSession
    ) -> tuple[Check, Timing | None]:
        first = eval_set.first if eval_set else self._batch_to_try(open_float)
        for _ in self.progress([other], "Checking the model", 1):
            loaded = self.runtime.trying(partial(self._load, other, first[:1]))
        check = _described(loaded, self._evaluate(loaded, eval_set, open_float))
        if not loaded.kernels or loaded.runtime.untimed:
            return check, None
        try:
            timing = self._time(loaded, check.evaluation.kept, open_float)
        except InputError as error:
            cause = "" if isinstance(error, TargetError) else " Random inputs did not run."
            check.warnings.append(f"Speed was not measured.{cause} {error}")
            return check, None
        measured = check.evaluation.measured
        check.evaluation.measured = replace(
            measured, speed=timing.speed, prompt_speed=timing.prompt
        )
        return check, timing

    def _load(self, other: Subject, first: Sequence[Batch], runtime: TargetRuntime) -> _Loaded:
        """Have the target's runtime load the graphs and try a batch, before any data is used up."""
        kernels = {}
        for source in other.sources:
            as_written = len(source.files) == 1 and not has_bfloat16(source.model)
            model = source.path if as_written else source.model
            if found := runtime.kernels(model, self.label(source)):
                kernels[source] = found
        if kernels and first and not runtime.is_reference:
            for run in other.runs(first, lambda source: kernels[source].session):
                kernels[run.source].session.run(run.feeds[0])
        shapes = _shapes(first[0]) if first and other.feeds_are_samples else {}
        models = [source.model for source in other.sources]
        info = runtime.describe(models, shapes, self.label(other.sources[0]))
        return _Loaded(other, runtime, kernels, info)

    def _evaluate(
        self, loaded: _Loaded, eval_set: EvalSet | None, open_float: OpenSession
    ) -> Evaluation:
        if eval_set is None:
            return Evaluation(Measured(*unmeasured(self.criteria.task, "no data was given")))
        runtime = loaded.runtime

        def open_own(source: Source) -> Session:
            if is_random(source.model):
                return runtime.reference(source.path).open(with_fixed_draws(source.model))
            return open_float(source)

        def open_other(source: Source) -> Session:
            return runtime.for_error(source.model, self.label(source), loaded.kernels.get(source))

        sessions = self.subject.rivals(loaded.subject, open_own, open_other)
        doubts = [*eval_set.doubts, *self.subject.doubts(), *runtime.doubts]
        eval_set = replace(eval_set, doubts=doubts)
        show = self.subject.config.show_samples
        return evaluate(sessions, eval_set, self.criteria, show, self.progress)

    def _time(self, loaded: _Loaded, samples: Sequence[Batch], open_float: OpenSession) -> Timing:
        def open_in_target(source: Source) -> Session:
            return loaded.runtime.for_timing(source.path).open(source.model)

        open_own = open_float if loaded.runtime.is_reference else cache(open_in_target)
        samples = samples or self._random_batches()
        return time_subjects(self.subject, open_own, loaded.subject, loaded.as_deployed, samples)

    def _open_float(self, source: Source) -> Session:
        return self.runtime.reference(source.path).open(source.model)

    def _random_batches(self) -> list[Batch]:
        config = replace(self.subject.config, random=_RANDOM_BATCHES, loader=None, limit=None)
        return self.subject.read(None, config).first

    def _batch_to_try(self, open_float: OpenSession) -> list[Batch]:
        """Only another runtime needs one, and a model need not accept a random one."""
        if not self.runtime.is_reference:
            with suppress(InputError):
                batches = self._random_batches()[:1]
                for run in self.subject.runs(batches, open_float):
                    open_float(run.source).run(run.feeds[0])
                return batches
        return []


def _described(loaded: _Loaded, evaluation: Evaluation) -> Check:
    """A runtime may choose kernels as it first runs, so this comes after the evaluation."""
    check = Check(evaluation, {}, [], loaded.runtime.warnings, loaded.info)
    counts = Counter[str]()
    for source in loaded.subject.sources:
        kernels = loaded.kernels.get(source)
        layers = describe_layers(source.model, kernels)
        if name := loaded.subject.name_of(source):
            layers = [{**layer, "graph": name} for layer in layers]
        check.layers += layers
        if kernels:
            counts.update(kernels.counts)
            check.warnings += kernels.warnings
    check.kernels = dict(counts.most_common())
    return check


def _shapes(batch: Batch) -> dict[str, Sequence[int]]:
    return {name: np.shape(value) for name, value in batch.items() if not isinstance(value, list)}
