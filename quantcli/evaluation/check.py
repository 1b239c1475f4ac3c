"""Load a written model as its user would, and measure it against the float model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from quantcli.arrays import Batch
from quantcli.config.parts import DataSettings
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError
from quantcli.evaluation.error import Comparison, Metric
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.latency import measure_speed
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.measure import not_compared, run_both
from quantcli.graph.load import Source, load_model
from quantcli.planning.target import Target
from quantcli.progress import Progress
from quantcli.record import LayerInfo, Quality, Size, Speed


@dataclass(frozen=True)
class EvalSet:
    """What a model is checked on."""

    batches: Iterable[Batch]
    total: int | None
    metric: Metric | None
    labels: Labels | None = None
    origins: Sequence[str] = ()


@dataclass
class Check:
    size: Size
    kernels: dict[str, int]
    layers: list[LayerInfo]  # as the runtime runs them
    quality: Quality | None = None
    speed: Speed | None = None
    batches: int = 0
    warnings: list[str] = field(default_factory=list)


def check(
    source: Source,
    path: Path,
    eval_set: EvalSet | None,
    target: Target,
    threads: int | None,
    config: DataSettings,
    progress: Progress,
) -> Check:
    """With no verdict batches, only speed is measured, on random inputs."""
    runtime = target.runtime(f"{source.path}, once quantized", threads)
    for _ in progress([path], "Checking the model", 1):
        written = load_model(path)
        kernels = runtime.kernels(path)
    size = Size(reference_bytes=source.bytes, bytes=written.bytes)
    result = Check(size, kernels.counts, describe_layers(written.model, kernels))
    sessions = target.runtime(source.path, threads).open(source.model), kernels.session
    judged = sessions
    if target.needs_vnni and (exact := runtime.without_saturation()) is not runtime:
        judged = sessions[0], exact.open(path)
        result.warnings.append(
            "This CPU has no VNNI, and would run the model wrongly. Any error shown is that on a "
            "CPU with VNNI. For a model that is right everywhere, use --target ort-cpu."
        )
    if eval_set is None:
        try:
            result.speed = measure_speed(*sessions, list(random_batches(source.model, 2, config)))
        except InputError as error:
            result.warnings.append(f"Speed was not measured: random inputs did not run. {error}")
        return result
    comparison, batches = (
        Comparison(eval_set.metric),
        progress(eval_set.batches, "Measuring", eval_set.total),
    )
    result.quality, kept = run_both(judged, batches, comparison, eval_set.labels, eval_set.origins)
    result.speed, result.batches = measure_speed(*sessions, kept), comparison.batches
    result.warnings += not_compared(result.quality)
    return result
