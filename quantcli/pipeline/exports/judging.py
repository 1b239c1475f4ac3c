"""Judge one export against another, by what they generate and how fast."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.config import Config
from quantcli.data.texts.tokens import Tokenizer
from quantcli.data.user_code import load_function
from quantcli.errors import InputError
from quantcli.evaluation.check import Check
from quantcli.evaluation.error import Criteria
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.latency import OwnFeeds, measure_speed
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.measure import EvalSet, evaluate
from quantcli.evaluation.tasks.generation import Generation, Transcription
from quantcli.graph.load import Source
from quantcli.graph.signature import ids_port, input_ports
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.driver import Driver, Prefix
from quantcli.pipeline.exports.feeds import Requests
from quantcli.pipeline.exports.layout import Export
from quantcli.progress import Progress
from quantcli.report_types import LayerInfo, Size, Speed
from quantcli.runtimes import Kernels, Session
from quantcli.runtimes.target_runtime import TargetRuntime


@dataclass(frozen=True)
class _Call:
    """Any function of a request, as a session."""

    function: Callable[[Batch], object]

    def run(self, feed: Mapping[str, Any]) -> Any:
        return self.function(feed)


class _Rivals:
    """The float model answers a request, and the other then follows that answer."""

    def __init__(self, reference: Driver, other: Driver) -> None:
        self._reference, self._other = reference, other
        self._prompt: Sequence[int] = ()
        self._answer: Sequence[int] = ()

    def lead(self, request: Batch) -> dict[str, Array]:
        state = self._reference.begin(request)
        steps = [(at.logits, token) for at, token in self._reference.generate(state)]
        self._prompt, self._answer = state.tokens, [token for _, token in steps]
        return _outputs(steps)

    def follow(self, request: Batch) -> dict[str, Array]:
        driver = self._other
        context, prompt = driver.read(request)
        state, steps = driver.start(context, self._prompt), list[tuple[Array, int]]()
        # Where its own text leaves the float model's: at once, if it heard another language.
        fork: Prefix | None = None if prompt == self._prompt else driver.start(context, prompt)
        for token in self._answer:
            steps.append((state.logits, choice := driver.choose(state)))
            fork = fork or (state if choice != token else None)
            if len(steps) < len(self._answer):
                state = driver.advance(state, token)
        own = [*fork.written, *(t for _, t in driver.generate(fork))] if fork else self._answer
        return _outputs(steps) | {"generated": np.array([own])}


def _outputs(steps: Sequence[tuple[Array, int]]) -> dict[str, Array]:
    logits, tokens = zip(*steps, strict=True)
    return {"logits": np.array([logits]), "tokens": np.array([tokens])}


def generation_criteria(export: Export, config: Config) -> Criteria:
    takes_text = ids_port(input_ports(export.sources[0].model)) is not None
    kind = Generation if takes_text else Transcription
    basis = f"the folder holds {'an encoder and ' if export.encoder else ''}a decoder"
    metric = load_function(config.metric, "--metric") if config.metric else None
    return Criteria(kind(("logits", "tokens"), basis, _decode(export, config)), metric)


def _decode(export: Export, config: Config) -> Callable[[Sequence[int]], str]:
    """With no tokenizer, each token's number stands for a word."""
    given = Path(config.tokenizer).expanduser() if config.tokenizer else None
    path = given / "tokenizer.json" if given and given.is_dir() else given
    path = path or export.beside("tokenizer.json")
    return Tokenizer(path).decode if path else lambda tokens: " ".join(map(str, tokens))


def judge(
    exports: tuple[Export, Export],
    requests: Requests,
    labels: Labels | None,
    doubts: Sequence[str],
    criteria: Criteria,
    decoding: Decoding,
    config: Config,
    progress: Progress,
    target_runtime: TargetRuntime,
) -> Check:
    """The second export against the first."""
    require_same_requests(*exports)
    opened: list[tuple[Source, Kernels | None]] = []

    def audited(source: Source) -> Session:
        opened.append((source, kernels := target_runtime.kernels(source.model, source.path)))
        return target_runtime.for_error(source.model, source.path, kernels)

    reference = Driver(
        exports[0], decoding, lambda s: target_runtime.reference(s.path).open(s.model)
    )
    rivals = _Rivals(reference, Driver(exports[1], decoding, audited))
    info = target_runtime.describe([source.model for source, _ in opened], {}, exports[1].folder)
    stream, count, doubts = requests.stream, len(requests.items), [*doubts, *target_runtime.doubts]
    eval_set = EvalSet(
        requests.with_origins(), count, labels, stream.random, stream.guessed, doubts
    )
    sessions = _Call(rivals.lead), _Call(rivals.follow)
    evaluation = evaluate(sessions, eval_set, criteria, config.show_samples, progress)
    size = Size(reference_bytes=exports[0].info["bytes"], bytes=exports[1].info["bytes"])
    evaluation.measured = replace(evaluation.measured, size=size)
    running = {source.path: kernels.session for source, kernels in opened if kernels}
    for _ in progress([None], "Timing", 1) if target_runtime.untimed is None else ():
        if not target_runtime.is_reference and (runtime := target_runtime.own(exports[0].folder)):
            reference = Driver(exports[0], decoding, lambda s: runtime.open(s.model))
        other = Driver(exports[1], decoding, lambda source: running[source.path])
        prompt, step = _speeds(reference, other, evaluation.kept)
        evaluation.measured = replace(evaluation.measured, speed=step, prompt_speed=prompt)
    counts, layers, warnings = Counter[str](), list[LayerInfo](), target_runtime.warnings
    for source, kernels in opened:
        counts.update(kernels.counts if kernels else {})
        warnings += kernels.warnings if kernels else ()
        layers += [{**x, "graph": source.path.name} for x in describe_layers(source.model, kernels)]
    return Check(evaluation, dict(counts.most_common()), layers, warnings, info)


def _speeds(reference: Driver, other: Driver, requests: Sequence[Batch]) -> tuple[Speed, Speed]:
    """Of the prompt, and of a step."""
    prompt = measure_speed(_Call(reference.begin), _Call(other.begin), requests)
    before, after = (
        OwnFeeds(driver.decoder, requests, [cached_step(driver, request) for request in requests])
        for driver in (reference, other)
    )
    return prompt, measure_speed(before, after, requests)


def cached_step(driver: Driver, request: Batch) -> dict[str, Array]:
    """The decoder's feed for a step after the prompt."""
    state = driver.begin(request)
    return driver.step_feed(state, driver.choose(state))


def require_same_requests(first: Export, second: Export) -> None:
    wanted, found = (
        sorted(port.name for port in input_ports(export.encoder.model)) if export.encoder else []
        for export in (first, second)
    )
    if wanted != found:
        raise InputError(
            f"{second.folder}: takes {', '.join(found) or 'a prompt'}, but {first.folder} takes "
            f"{', '.join(wanted) or 'a prompt'}. Give exports of the same model."
        )
