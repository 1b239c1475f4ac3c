"""An export that generates: an encoder and a decoder, or a decoder alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.config.gates import TaskName
from quantcli.config.targets import TARGETS
from quantcli.data.builtin_sentences import builtin_batches
from quantcli.data.companions import Companions
from quantcli.data.reading import RawBatch, RawBatches, Reading
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.data.tokenizers import text_decoder
from quantcli.data.user_code import load_function
from quantcli.errors import InputError
from quantcli.graph.branches import branching_node, join_branches, take_branch
from quantcli.graph.load import Source, model_files
from quantcli.graph.pruned_head import prune_again, scoring_every_token
from quantcli.graph.signature import Port, ids_port, input_ports, output_ports
from quantcli.pipeline.samples import SampleSet
from quantcli.pipeline.subjects.generation.decoder import (
    ENCODED,
    Decoder,
    DecoderInputs,
    input_names,
)
from quantcli.pipeline.subjects.generation.decoding import Decoding
from quantcli.pipeline.subjects.generation.driver import Driver
from quantcli.pipeline.subjects.generation.embedding import (
    Embed,
    HeadRows,
    embed_by_graph,
    embeddings_port,
    taking_tokens,
)
from quantcli.pipeline.subjects.generation.feeds import decoder_feeds, embedder_feeds, one_by_one
from quantcli.pipeline.subjects.generation.files import ExportFiles
from quantcli.pipeline.subjects.generation.rivals import Follower, Leader
from quantcli.pipeline.subjects.subject import GraphRun, OpenSession, Subject, share_of_gates
from quantcli.report_types import Phase
from quantcli.runtimes import Session

if TYPE_CHECKING:  # `calibrate` judges nothing, and starts sooner without the tasks
    from quantcli.evaluation.criteria import Criteria

_MOST_REQUESTS = 64  # to calibrate on, without --limit: each is a whole generation
_MOST_BUILTIN_REQUESTS = 32
# A decoder alone may never stop; what follows an encoder is a sentence or a transcript.
_MOST_CONTINUED_TOKENS = 32
_MOST_ANSWERED_TOKENS = 128


@dataclass(frozen=True)
class GeneratingExport(Subject):
    """Its sources are any encoder, then any embedder, then the decoder's one or two files."""

    layout: ExportFiles  # of the float model, also in a copy with other sources
    companions: Companions

    @property
    def encoder(self) -> Source | None:
        return self.sources[0] if self.layout.encoder else None

    @property
    def embedder(self) -> Source | None:
        place = 1 if self.encoder else 0
        return self.sources[place] if self.layout.embedder else None

    @property
    def decoder_sources(self) -> Sequence[Source]:
        return [x for x in self.sources if x is not self.encoder and x is not self.embedder]

    @cached_property
    def decoder(self) -> Source:
        """As one graph that scores every token, however it is stored."""
        first, *cached = self.decoder_sources
        if cached:
            return Source(first.path, join_branches(first, *cached), first.files)
        unpruned = scoring_every_token(first.model)
        return first if unpruned is None else replace(first, model=unpruned)

    @property
    def graphs(self) -> Sequence[Source]:
        return [graph for graph in (self.encoder, self.embedder, self.decoder) if graph]

    def sources_of(self, graph: Source) -> Sequence[Source]:
        return self.decoder_sources if graph is self.decoder else [graph]

    @property
    def carried_files(self) -> list[Path]:
        return [file for graph in self.layout.unused for file in model_files(graph)]

    @cached_property
    def decoder_inputs(self) -> DecoderInputs:
        given = [ENCODED] if self.encoder else []
        if self.embedder:
            given += [port.name for port in output_ports(self.embedder.model)]
        return DecoderInputs(self.decoder_sources, given)

    @cached_property
    def head_rows(self) -> HeadRows | None:
        """They stand in for an embedding table that is in none of its graphs."""
        port = None if self.embedder else embeddings_port(self.decoder)
        return HeadRows.of(self.decoder, port) if port else None

    @cached_property
    def decoding(self) -> Decoding:
        config = self.companions.generation
        if capacity := self.decoder_inputs.capacity:
            positions = min(capacity, config.positions or capacity)
            config = msgspec.structs.replace(config, positions=positions)
        most = _MOST_ANSWERED_TOKENS if self.encoder else _MOST_CONTINUED_TOKENS
        return Decoding(config, most_tokens=min(most, config.max_new_tokens or most))

    def require_runnable(self) -> None:
        _ = self.decoder_inputs  # raises if the loop cannot fill them
        if self.decoding.opening()[0] is None and self.encoder:
            raise InputError(
                f"{self.root}: nothing says which token the decoder starts with. Put the "
                "model's generation_config.json or config.json in the folder."
            )

    def notes(self) -> Iterator[str]:
        yield f"Graphs: {', '.join(source.path.name for source in self.sources)}."
        config = self.decoding.config
        way = "Generation is greedy"
        if config.do_sample or config.num_beams > 1:
            way += ", though the config asks to sample or search"
        yield f"{way}, for up to {self.decoding.most_tokens} tokens a sample."
        if self.layout.unused:
            names = ", ".join(path.name for path in self.layout.unused)
            yield f"Copied as they are, since text does not reach them: {names}."
        if any(port.is_bfloat16 for port in self.decoder_inputs.ports):
            yield "bfloat16 is run as float32 here, so its rounding and its speed do not show."

    def doubts(self) -> Iterator[str]:
        if self.head_rows and not self.companions.model.tie_word_embeddings:
            yield "no graph embeds tokens, so the output head's weights stood in for the table"

    def read(self, data: Data | None, config: Config) -> SampleSet:
        first = self.sources[0]
        config = replace(config, batch_size=1)
        return self._requests(
            open_batches(data, self.sample_model, config, first.path, prompts=True)
        )

    def read_to_calibrate(self, data: Data | None) -> SampleSet:
        limit = self.config.limit
        requests = self.read(data, replace(self.config, limit=limit or _MOST_REQUESTS)).stored()
        if limit is None and len(requests) >= _MOST_REQUESTS:
            requests.stream.notes.append(
                f"A seeded sample of {len(requests)} was taken. For more, give --limit N."
            )
        return requests

    def read_builtin(self) -> SampleSet | None:
        first = self.sources[0]
        stream = builtin_batches(self.sample_model, self.config, first.path, _MOST_BUILTIN_REQUESTS)
        return self._requests(stream) if stream else None

    def feeds(self, graph: Source, samples: SampleSet) -> SampleSet:
        if graph is self.encoder:
            batches = RawBatches((RawBatch(*pair) for pair in samples.traced()), samples.total)
        elif graph is self.embedder:
            batches = RawBatches(embedder_feeds(graph, samples), samples.total)
        else:
            driver = self.driver(self.open_float)
            batches = RawBatches(decoder_feeds(driver, samples, self.config.seed), None)
        config = replace(self.config, skip_bad=False)
        reading = Reading(graph.model, input_ports(graph.model), config)
        return SampleSet.of(BatchStream(batches, reading, str(self.root), samples.stream.random))

    def settings(self, graph: Source) -> Config:
        config = self.config
        own = share_of_gates(config, graph.bytes / sum(source.bytes for source in self.sources))
        # A decoder that takes embeddings shows no vocabulary by which to tell its task.
        task: TaskName = "language-model" if graph is self.decoder and not self.encoder else "auto"
        own = replace(own, task=task, labels=None, metric=None, min_metric=None)
        if graph is self.embedder:  # a table has nothing to search for, or to calibrate
            own = replace(own, effort="fast", calibration=None, min_score=None, min_agreement=None)
            return replace(own, mode="weights") if own.effective_mode == "static" else own
        if graph is self.encoder:  # it has no tokens to score
            strict = config.strict or bool(config.min_score or config.min_agreement)
            return replace(own, strict=strict, min_score=None, min_agreement=None)
        # A step multiplies one row by every weight, so its time goes to reading them. Blocks of 8
        # bits cut that to a quarter, and lose so little that only a gate makes a search worth it.
        chosen = config.mode or config.weights or config.calibration or config.only_converts
        if self.decoder_inputs.presents and not chosen and TARGETS[config.target].in_onnx_runtime:
            searches = config.gates_accuracy or config.effort == "thorough" or config.rules
            return replace(own, mode="weights", effort=config.effort if searches else "fast")
        return own

    def criteria(self, first: Sequence[Batch]) -> "Criteria":
        from quantcli.evaluation.criteria import Criteria
        from quantcli.evaluation.tasks.generation import Generation, Transcription

        kind = Generation if self._ids else Transcription
        graphs = "an encoder and a decoder" if self.encoder else "a decoder"
        task = kind(
            ("logits", "tokens"), f"the folder holds {graphs}", text_decoder(self.companions)
        )
        metric = load_function(self.config.metric, "--metric") if self.config.metric else None
        return Criteria(task, metric)

    def rivals(
        self, other: Self, open_own: OpenSession, open_other: OpenSession
    ) -> tuple[Session, Session]:
        following = other.driver(open_other, self.head_rows)
        # After an encoder, the two models would start from different contexts.
        drafts = self.is_large and not other.is_large and self.encoder is None
        leader = Leader(self.driver(open_own), following if drafts else None)
        return leader, Follower(following, leader)

    def runs(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        driver = self.driver(open_session)
        prefixes = [driver.begin(request) for request in samples]
        prompts = (driver.decoder.feed(x.context, x.tokens, {}) for x in prefixes)
        steps = (driver.decoder.step_feed(x, driver.choose(x)) for x in prefixes)
        first = self.source_of("prompt")
        cached = self.source_of("step")
        runs = [GraphRun(self.encoder, samples, "encoder")] if self.encoder else []
        runs.append(GraphRun(first, _own_inputs(first, prompts), "prompt"))
        runs.append(GraphRun(cached, _own_inputs(cached, steps), "step"))
        return runs

    def source_of(self, phase: Phase | None) -> Source:
        if phase == "encoder":
            return self.sources[0]
        return self.decoder_sources[-1 if phase == "step" else 0]

    def traceable(self, source: Source, phase: Phase | None) -> Source | None:
        if phase == "step":  # it has the prompt's layers
            return None
        if branching_node(source.model) is None:
            return source
        return replace(source, model=take_branch(source.model, source.model, cached=False))

    def interface(self) -> list[str]:
        return sorted(input_names(self.encoder)) if self.encoder else ["a prompt"]

    def parted(self, graph: Source, model: ir.Model) -> Iterator[tuple[Source, ir.Model]]:
        first, *cached = self.sources_of(graph)
        if cached:
            yield first, take_branch(model, first.model, cached=False)
            yield cached[0], take_branch(model, cached[0].model, cached=True)
            return
        if graph is not first:
            prune_again(model, first.model)
        yield first, model

    def driver(self, open_session: OpenSession, head_rows: HeadRows | None = None) -> Driver:
        """`head_rows` are another model's, where both must get the same embeddings."""
        encoder = open_session(self.encoder) if self.encoder else None
        embed: Embed | None = head_rows or self.head_rows
        if self.embedder:
            embed = embed_by_graph(self.embedder, open_session(self.embedder))
        sessions = [(source, open_session(source)) for source in self.decoder_sources]
        return Driver(encoder, Decoder(self.decoder_inputs, sessions, embed), self.decoding)

    @cached_property
    def sample_model(self) -> ir.Model:
        if self.encoder:
            return self.encoder.model
        first = self.decoder_sources[0]
        return taking_tokens(first) if self.decoder_inputs.takes_embeddings else first.model

    @property
    def _ids(self) -> Port | None:
        return ids_port(input_ports(self.sample_model))

    def _requests(self, stream: BatchStream) -> SampleSet:
        requests = one_by_one(stream, self._ids, as_prompts=self.encoder is None)
        return SampleSet(stream, requests, total=None)


def _own_inputs(source: Source, feeds: Iterable[Batch]) -> list[Batch]:
    names = input_names(source)
    return [{name: feed[name] for name in names} for feed in feeds]
