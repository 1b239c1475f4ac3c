"""Load a written model as its user would, and measure it against the float model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError, UnknownOperatorError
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
from quantcli.planning.target import Target
from quantcli.progress import Progress
from quantcli.record import LayerInfo, Size, Speed
from quantcli.runtimes import Runtime, Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.profile import operator_times

_CLEAR_GAIN = 1.05
_CLEANUP_PAIRS, _CLEANUP_SECONDS = 3, 0.3
_SLOWEST_OPERATORS = 3


@dataclass
class Check:
    evaluation: Evaluation
    kernels: dict[str, int]
    layers: list[LayerInfo]  # as the runtime runs them
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Checker:
    source: Source
    prepared: ir.Model | None  # to time by itself, unless it is too large to open beside the source
    criteria: Criteria
    target: Target
    config: Config
    progress: Progress

    def check(self, path: Path, eval_set: EvalSet | None) -> Check:
        """With no batches, only speed is measured, on random inputs."""
        source, written = self.source, load_model(path)
        size = Size(
            reference_bytes=source.bytes,
            bytes=written.bytes,
            float_bytes=float_bytes(written.model),
        )
        runtime = self.target.runtime(f"{source.path}, once quantized", self.config.threads)
        evaluation = Evaluation(
            Measured(*unmeasured(self.criteria.task, "no data was given"), size=size)
        )
        try:
            for _ in self.progress([path], "Checking the model", 1):
                kernels = runtime.kernels(path)
        except UnknownOperatorError as error:
            verdict = unmeasured(self.criteria.task, "the model could not be run")
            return Check(Evaluation(Measured(*verdict, size=size)), {}, [], [str(error)])
        result = Check(evaluation, kernels.counts, describe_layers(written.model, kernels))
        reference = self.target.runtime(source.path, self.config.threads).open(source.model)
        if eval_set:
            exact = runtime.without_saturation() if self.target.needs_vnni else runtime
            sessions = reference, kernels.session
            if exact is not runtime or is_random(source.model):
                sessions = (
                    same_draws(source.model, reference, runtime),
                    exact.open(with_fixed_draws(written.model)),
                )
            show = self.config.show_samples
            result.evaluation = evaluation = evaluate(
                sessions, eval_set, self.criteria, show, self.progress
            )
            del sessions
        if self.target.needs_vnni and runtime.without_saturation() is not runtime:
            result.warnings.append(
                "This CPU has no VNNI, and would run the model wrongly. Any error shown is that on "
                "a CPU with VNNI. For a model that is right everywhere, use --target ort-cpu."
            )
        try:
            batches = evaluation.kept or list(random_batches(source.model, 2, self.config))
            speed = measure_speed(reference, kernels.session, batches)
            if steps := decoding_steps(source.model, reference, batches):
                evaluation.measured = replace(evaluation.measured, prompt_speed=speed)
                speed, batches = measure_speed(reference, kernels.session, steps), steps
        except InputError as error:
            result.warnings.append(f"Speed was not measured: random inputs did not run. {error}")
            speed = None
        del kernels  # make room for the sessions that explain the speed
        if speed and self.prepared and self.target.measured:
            self._explain(speed, reference, written.model, batches)
        evaluation.measured = replace(evaluation.measured, speed=speed, size=size)
        return result

    def _explain(
        self, speed: Speed, reference: Session, written: ir.Model, batches: Sequence[Batch]
    ) -> None:
        """Where a gain came from, or where the time goes if there is none."""
        runtime = OnnxRuntime(self.source.path, threads=self.config.threads)
        if speed["speedup"] < _CLEAR_GAIN:
            slowest = operator_times(written, runtime, batches[:1])[:_SLOWEST_OPERATORS]
            speed["operators"] = {entry["op"]: entry["share"] for entry in slowest}
        elif self.prepared:
            sessions = [reference, runtime.open(self.prepared)]
            times = time_runs(sessions, batches, 1, _CLEANUP_PAIRS, speed["runs"], _CLEANUP_SECONDS)
            speed["cleanup"] = speedups(times)[1]


def same_draws(model: ir.Model, session: Session, runtime: Runtime) -> Session:
    """`session`, which runs `model`, or one with fixed draws if the model is random."""
    return runtime.open(with_fixed_draws(model)) if is_random(model) else session
