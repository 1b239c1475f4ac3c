"""Load a written model as its user would, and measure it against the float model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, TargetError, UnknownOperatorError
from quantcli.evaluation.error import Criteria
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.latency import measure_speed, speedups, time_runs
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.measure import EvalSet, Evaluation, evaluate
from quantcli.evaluation.steps import decoding_steps
from quantcli.evaluation.structure import float_bytes
from quantcli.evaluation.verdict import unmeasured
from quantcli.graph.draws import is_random, with_fixed_draws
from quantcli.graph.load import Source, load_model
from quantcli.planning.targets import runtime_of
from quantcli.progress import Progress
from quantcli.report_types import LayerInfo, RuntimeInfo, Size, Speed
from quantcli.runtimes import Kernels, Runtime, Session
from quantcli.runtimes.ort.profile import operator_times
from quantcli.runtimes.target_runtime import TargetRuntime

_CLEAR_GAIN = 1.05
_CLEANUP_PAIRS, _CLEANUP_SECONDS = 3, 0.3
_SLOWEST_OPERATORS = 3


@dataclass
class Check:
    evaluation: Evaluation
    kernels: dict[str, int]
    layers: list[LayerInfo]  # as the runtime runs them
    warnings: list[str] = field(default_factory=list)
    runtime: RuntimeInfo | None = None


@dataclass(frozen=True)
class Checker:
    source: Source
    prepared: ir.Model | None  # to time by itself, unless it is too large to open beside the source
    criteria: Criteria
    target_runtime: TargetRuntime
    config: Config
    progress: Progress

    def check(self, path: Path, eval_set: EvalSet | None) -> Check:
        """With no batches, only speed is measured, on random inputs."""
        written = load_model(path)
        size = Size(
            reference_bytes=self.source.bytes,
            bytes=written.bytes,
            float_bytes=float_bytes(written.model),
        )
        try:
            result = self.measure(written, eval_set, f"{self.source.path}, once quantized")
        except UnknownOperatorError as error:
            verdict = unmeasured(self.criteria.task, "the model could not be run")
            result = Check(Evaluation(Measured(*verdict)), {}, [], [str(error)])
        result.evaluation.measured = replace(result.evaluation.measured, size=size)
        return result

    def measure(self, other: Source, eval_set: EvalSet | None, label: object) -> Check:
        """Any model against the source."""
        first = eval_set.first if eval_set else self._filler()[:1]
        for _ in self.progress([other], "Checking the model", 1):
            target_runtime, kernels, info = self.target_runtime.trying(
                partial(_admit, other, label, first)
            )
        source, warnings = self.source, target_runtime.warnings
        reference = target_runtime.reference(source.path).open(source.model)
        evaluation = Evaluation(Measured(*unmeasured(self.criteria.task, "no data was given")))
        if eval_set:
            sessions = (
                same_draws(source.model, reference, target_runtime.reference(source.path)),
                target_runtime.for_error(other.model, label, kernels),
            )
            eval_set = replace(eval_set, doubts=[*eval_set.doubts, *target_runtime.doubts])
            show = self.config.show_samples
            evaluation = evaluate(sessions, eval_set, self.criteria, show, self.progress)
            del sessions
        layers = describe_layers(other.model, kernels)
        if kernels is None:
            return Check(evaluation, {}, layers, warnings, info)
        result = Check(evaluation, kernels.counts, layers, [*warnings, *kernels.warnings], info)
        if target_runtime.untimed is None:
            sessions_to_time = [reference, kernels.session]
            del kernels
            self._time(result, target_runtime, sessions_to_time, other)
        return result

    def _time(
        self, result: Check, target_runtime: TargetRuntime, sessions: list[Session], other: Source
    ) -> None:
        source, evaluation = self.source, result.evaluation
        try:
            batches = evaluation.kept or list(random_batches(source.model, 2, self.config))
            steps = decoding_steps(source.model, sessions[0], batches)
            if not target_runtime.is_reference and (runtime := target_runtime.own(source.path)):
                sessions[0] = runtime.open(source.model)
            speed = measure_speed(sessions[0], sessions[1], batches)
            if steps:
                evaluation.measured = replace(evaluation.measured, prompt_speed=speed)
                speed, batches = measure_speed(sessions[0], sessions[1], steps), steps
        except InputError as error:
            cause = "" if isinstance(error, TargetError) else " Random inputs did not run."
            result.warnings.append(f"Speed was not measured.{cause} {error}")
            return
        sessions.pop()  # make room for the sessions that explain the speed
        if speed and self.prepared and target_runtime.is_reference:
            on_integers = any(layer.get("integer_kernel") for layer in result.layers)
            self._explain(speed, sessions[0], other.model, batches, on_integers)
        evaluation.measured = replace(evaluation.measured, speed=speed)

    def _filler(self) -> list[Batch]:
        """Only another runtime needs a batch to try, and a model need not accept a random one."""
        if not self.target_runtime.is_reference:
            with suppress(InputError):
                batches: list[Batch] = list(random_batches(self.source.model, 1, self.config))
                self.target_runtime.reference(self.source.path).open(self.source.model).run(
                    batches[0]
                )
                return batches
        return []

    def _explain(
        self,
        speed: Speed,
        reference: Session,
        written: ir.Model,
        batches: Sequence[Batch],
        on_integers: bool,
    ) -> None:
        """Where a gain came from, or where the time goes if there is none."""
        runtime = self.target_runtime.reference(self.source.path)
        if speed["speedup"] < _CLEAR_GAIN:
            slowest = operator_times(written, runtime, batches[:1])[:_SLOWEST_OPERATORS]
            speed["operators"] = {entry["op"]: entry["share"] for entry in slowest}
        elif not on_integers:
            speed["cleanup"] = speed["speedup"]
        elif self.prepared:
            sessions = [reference, runtime.open(self.prepared)]
            times = time_runs(sessions, batches, 2, _CLEANUP_PAIRS, speed["runs"], _CLEANUP_SECONDS)
            speed["cleanup"] = speedups(times)[1]


def _admit(
    model: Source, label: object, batches: Sequence[Batch], target_runtime: TargetRuntime
) -> tuple[TargetRuntime, Kernels | None, RuntimeInfo]:
    """Have the target's runtime load the model and try a batch, before any data is used up."""
    kernels = target_runtime.kernels(model.model if len(model.files) > 1 else model.path, label)
    if kernels and batches and not target_runtime.is_reference:
        kernels.session.run(batches[0])
    shapes = {
        name: np.shape(array)
        for batch in batches[:1]
        for name, array in batch.items()
        if not isinstance(array, list)
    }
    return target_runtime, kernels, target_runtime.describe([model.model], shapes, label)


def checking_runtime(config: Config, provider: str = "cpu") -> TargetRuntime:
    """A --min-speedup that cannot be measured there is refused now, and not after the work."""
    target_runtime = runtime_of(config, provider)
    if config.min_speedup:
        target_runtime.require_timing()
    return target_runtime


def same_draws(model: ir.Model, session: Session, runtime: Runtime) -> Session:
    """`session`, which runs `model`, or one with fixed draws if the model is random."""
    return runtime.open(with_fixed_draws(model)) if is_random(model) else session
