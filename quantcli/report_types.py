"""The types of a run's report. It is plain JSON data; every view is made from it."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

FORMAT_VERSION = 1

Command: TypeAlias = Literal["calibrate", "quantize", "compare", "bench", "inspect", "merge"]
EvaluationSource: TypeAlias = Literal["eval-data", "set-aside", "calibration", "data", "none"]
Verdict: TypeAlias = Literal["good", "degraded", "broken", "unverified"]
Certainty: TypeAlias = Literal["not broken", "not good"]
Phase: TypeAlias = Literal["encoder", "prompt", "step"]
StepOutcome: TypeAlias = Literal["kept", "undone", "skipped"]


class ModelInfo(TypedDict):
    path: str
    bytes: int  # with its external data
    fingerprint: NotRequired[str]


class DataInfo(TypedDict):
    """What the numbers rest on."""

    calibration_batches: int
    evaluation_batches: int
    # "calibration": too little data to set any aside. "none": error was not measured.
    evaluation_source: EvaluationSource
    random: bool  # made by the random filler
    skipped: list[str]  # bad samples passed over by --skip-bad, each with its cause
    shapes: dict[str, dict[str, int]]  # input name: {"1x3x224x224": batches}
    notes: list[str]  # what was assumed, such as image preprocessing


class Histogram(TypedDict):
    """Equal-width bins from `low` to `high`."""

    low: float
    high: float
    counts: list[int]


class TensorInfo(TypedDict):
    min: float | None  # exact, over finite values; None when there were none
    max: float | None
    batches: int
    non_finite: int
    histogram: NotRequired[Histogram]
    range: NotRequired[list[float]]  # the chosen [low, high]
    method: NotRequired[str]
    clipped: NotRequired[float]  # the share of values outside `range`, 0 to 1
    scale: NotRequired[float]  # only where the written model quantizes the tensor
    zero_point: NotRequired[int]
    rescaled_from: NotRequired[str]  # the source tensor, when equalization made this one


class LayerInfo(TypedDict):
    name: str
    op: str
    precision: str  # a config.Precision, or "float16"
    reason: str
    weight: str
    parameters: int
    input: str | None  # its activation's key in `tensors`
    graph: NotRequired[str]  # in an export that generates, its file
    kernel: NotRequired[str]  # what the runtime really runs for it
    integer_kernel: NotRequired[bool]
    sensitivity: NotRequired[float]  # the outputs' SQNR in dB with only this layer quantized
    error_share: NotRequired[float]  # its estimated share of the task's loss, 0 to 1


class Step(TypedDict):
    """One algorithm, judged by the model's outputs on the search batches."""

    name: str
    outcome: StepOutcome
    detail: str
    sqnr: NotRequired[float]
    loss: NotRequired[float]  # the task's smooth loss, as noise over signal


class FrontierPoint(TypedDict):
    """One mixed precision that the search could have chosen."""

    score: float  # the task's, as expected from the search's own batches
    # Predicted, and scaled so that the chosen point's is the measured one. None where only
    # weights are quantized, or the target has no cost table.
    speedup: float | None
    bytes: int  # predicted
    raised: int  # layers
    measured: bool  # if not, the score is predicted from the layers' sensitivities
    chosen: bool
    flag: str  # that gives about this point
    graph: NotRequired[str]  # in an export of several, its file; the figures are that graph's own


class Part(TypedDict):
    """Slices of an output that share a scale, such as the scores beside the boxes."""

    label: str  # "[:, 4:84]"
    sqnr: float


class OutputError(TypedDict):
    sqnr: float  # dB, capped at 200; of the worst part when there are parts
    cosine: float
    max_error: float
    agreement: float | None  # top-1 over the last axis, percent; None where it means nothing
    parts: NotRequired[list[Part]]


class Accuracy(TypedDict):
    top1: float  # percent
    top5: float | None


class LanguageModel(TypedDict):
    reference_perplexity: float
    perplexity: float
    kl_divergence: float  # nats a token
    tokens: int


class Quality(TypedDict):
    sqnr: float | None  # the worst output's; None when no output could be compared
    agreement: float | None  # the worst output's that has one
    outputs: dict[str, OutputError]
    not_compared: dict[str, str]  # output name: why
    metric: NotRequired[float]
    language_model: NotRequired[LanguageModel]
    reference_accuracy: NotRequired[Accuracy]
    accuracy: NotRequired[Accuracy]


class TaskPart(TypedDict):
    """Channels of one output that are judged together. A measure of two outputs is listed twice."""

    output: str
    channels: list[int] | None  # their indices; None for all
    measure: str  # in words
    score: float | None  # 0 to 100; None if not measured
    low: float | None  # with `high`, a 95% interval
    high: float | None
    verdict: Verdict
    good: float  # the least score of a good part
    broken: float  # a score below it is that of a broken one


class TaskInfo(TypedDict):
    """How far the model gives the float model's answers, in the terms of its task."""

    name: str
    measure: str  # in words
    score: float | None  # 0 to 100, where 100 is the float model's answers; None if not measured
    low: float | None  # with `high`, a 95% interval
    high: float | None
    samples: int | None  # distinct, with finite float outputs
    basis: str  # why the model was taken for this task
    good: float  # the least score of a good model
    broken: float  # a score below it is that of a broken one
    details: dict[str, float]  # further figures, by their names in words
    caveats: list[str]  # what else the verdict rests on, or why there is none
    samples_needed: NotRequired[int]  # about so many in all would settle whether it is good
    # They cover every output, and the verdict is the worst one's. The first gives `score`.
    parts: NotRequired[list[TaskPart]]
    decided_by: NotRequired[int]  # the index of the part that is worse than the first, if any is
    sure: NotRequired[Certainty]  # what the samples do show, where the verdict is "unverified"
    left_out: NotRequired[dict[str, int]]  # samples that were no evidence, by the reason in words


class Speed(TypedDict):
    speedup: float  # the median of reference time / model time, run by run
    reference_ms: float  # the median
    ms: float  # the model's time for such a run: `reference_ms` / `speedup`
    runs: int
    low: NotRequired[float]  # with `high`, a 95% interval of the speedup
    high: NotRequired[float]
    estimated: NotRequired[bool]  # the float model was too large to open: its blocks were timed
    cleanup: NotRequired[float]  # the speedup from cleaning the graph, with nothing quantized
    operators: NotRequired[dict[str, float]]  # with no gain: the largest shares of the time


class RuntimeInfo(TypedDict):
    """Where the figures come from."""

    name: str  # "onnxruntime", "openvino" or "qnn"
    version: str
    needs: NotRequired[str]  # the oldest ONNX Runtime that runs the model, such as "1.22"
    engine: NotRequired[str]  # the TensorRT that built an engine from the model


class WeightInfo(TypedDict):
    name: str
    dtype: str
    shape: list[int]
    bytes: int


class Size(TypedDict):
    reference_bytes: int
    bytes: int
    float_bytes: NotRequired[int]  # quantize: of the tensors that are still stored as floats
    float_weights: NotRequired[list[WeightInfo]]  # quantize: the large ones, largest first


class Gate(TypedDict):
    name: str  # the flag without dashes: "min-sqnr"
    limit: float
    value: float | None
    passed: bool
    detail: NotRequired[str]  # what was measured in the flag's place, or why the gate was missed


class LayerError(TypedDict):
    """A node of the reference model whose output the other model computes too."""

    name: str
    op: str
    tensor: str
    sqnr: float  # dB, at this tensor
    # The worst of the nearest compared tensors upstream; None when those are all exact.
    input_sqnr: float | None
    added_noise: float  # noise/signal energy here, less that upstream; the list's sort key
    graph: NotRequired[str]  # in an export of several, its file


class OperatorTime(TypedDict):
    op: str
    nodes: int
    ms: float  # a run, under the profiler
    share: float  # 0 to 1


class Benchmark(TypedDict):
    model: ModelInfo
    runs: int
    median_ms: float
    mean_ms: float
    min_ms: float
    p90_ms: float
    p99_ms: float
    spread: float  # interquartile range / median, once each batch's own median is divided out
    throughput: float  # samples a second
    speedup: float  # over the first model: the median of the ratios, run by run
    operators: list[OperatorTime]  # slowest first
    phase: NotRequired[Phase]  # of an export that generates; `speedup` is within the phase


class PortInfo(TypedDict):
    name: str
    dtype: str  # "float32", "sequence of float32", "unknown"
    shape: list[int | str | None] | None  # a size, a symbol or neither; None: unknown rank


class Structure(TypedDict):
    """What a model file holds."""

    producer: str
    opsets: dict[str, int]  # domain: version
    metadata: dict[str, str]
    inputs: list[PortInfo]
    outputs: list[PortInfo]
    data_needed: list[str]  # sentences: what --data must hold
    operators: dict[str, int]  # operator: count as written, commonest first
    parameters: int
    bytes_by_type: dict[str, int]  # stored tensors, largest first
    bytes_by_operator: dict[str, int]  # the same bytes, by the operator that uses them
    largest: list[WeightInfo]


class StatisticsInfo(TypedDict):
    """What a .qcal file holds, beside its `tensors`."""

    path: str
    bytes: int
    fingerprint: str  # of the model that it was made from
    batches: int


class Report(TypedDict):
    format_version: int
    command: Command
    versions: dict[str, str]
    settings: dict[str, Any]  # enough to run it again
    warnings: list[str]
    passed: bool  # False when a gate was missed
    model: NotRequired[ModelInfo]  # the source or reference model
    output: NotRequired[str | None]  # the file written; None when a missed gate held it back
    data: NotRequired[DataInfo]
    tensors: NotRequired[dict[str, TensorInfo]]
    layers: NotRequired[list[LayerInfo]]
    steps: NotRequired[list[Step]]
    frontier: NotRequired[list[FrontierPoint]]  # the fastest first
    runtime: NotRequired[RuntimeInfo]
    verdict: NotRequired[Verdict]
    task: NotRequired[TaskInfo]
    quality: NotRequired[Quality]
    speed: NotRequired[Speed]  # of a decoder, that of a decoding step
    prompt_speed: NotRequired[Speed]  # of a decoder, up to its first token
    size: NotRequired[Size]
    kernels: NotRequired[dict[str, int]]  # operator: count, as the runtime runs the model
    gates: NotRequired[list[Gate]]
    advice: NotRequired[list[str]]  # what to try next
    other: NotRequired[ModelInfo]  # compare: the model judged against `model`
    layer_errors: NotRequired[list[LayerError]]  # compare: where error enters, worst first
    benchmarks: NotRequired[list[Benchmark]]  # bench: in the order given
    structure: NotRequired[Structure]  # inspect of a model, with `layers`, `kernels`, `advice`
    statistics: NotRequired[StatisticsInfo]  # inspect of a .qcal file, with `tensors`


def is_float_layer(layer: LayerInfo) -> bool:
    return layer["precision"].startswith(("float", "bfloat"))


def falls_back_to_float(layer: LayerInfo) -> bool:
    """Its weight and input are quantized, and the runtime computes it in float all the same."""
    return layer["precision"] == "int8" and layer.get("integer_kernel") is False
