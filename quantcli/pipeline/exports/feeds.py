"""The user's requests, and a sample of what each graph receives as the float model answers them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.builtin_sentences import builtin_batches
from quantcli.data.reading import RawBatch, RawBatches, Reading
from quantcli.data.spill import SpilledBatch
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.graph.load import Source
from quantcli.graph.signature import ids_port, input_ports
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.driver import Driver
from quantcli.pipeline.exports.layout import Export
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.session import OrtSession

MOST_REQUESTS = 64  # to calibrate on, without --limit
_MOST_PROBES = 32
_CACHED_STEPS = 3  # a request, where they have a branch of their own
_CACHED_ONE_IN = 8  # requests, where they run the same nodes as the prompt


class Request(NamedTuple):
    """One sample: the encoder's inputs, or the prompt of a decoder alone."""

    batch: SpilledBatch
    origin: str


@dataclass
class Requests:
    stream: BatchStream
    items: list[Request] = field(default_factory=list)

    def with_origins(self) -> Iterator[tuple[Batch, Sequence[str]]]:
        return ((batch.load(), [origin]) for batch, origin in self.items)


def read_requests(export: Export, data: Data | None, config: Config) -> Requests:
    first = export.sources[0]
    config = replace(config, batch_size=1)
    stream = open_batches(data, first.model, config, first.path, prompts=True)
    return Requests(stream, list(_one_by_one(stream, export)))


def sample_requests(export: Export, data: Data | None, config: Config) -> Requests:
    """Each request is a whole generation, so their number is bounded."""
    requests = read_requests(export, data, replace(config, limit=config.limit or MOST_REQUESTS))
    if config.limit is None and len(requests.items) >= MOST_REQUESTS:
        requests.stream.notes.append(
            f"A seeded sample of {len(requests.items)} was taken. For more, give --limit N."
        )
    return requests


def probe_requests(export: Export, config: Config) -> Requests | None:
    """Built-in sentences, for a text model."""
    first = export.sources[0]
    stream = builtin_batches(first.model, config, first.path, _MOST_PROBES)
    return Requests(stream, list(_one_by_one(stream, export))) if stream else None


def float_driver(export: Export, decoding: Decoding, config: Config) -> Driver:
    def open_session(source: Source) -> OrtSession:
        return OnnxRuntime(source.path, config.provider, config.threads).open(source.model)

    return Driver(export, decoding, open_session)


def graph_batches(
    export: Export, graph: Source, requests: Requests, decoding: Decoding, config: Config
) -> BatchStream:
    """What one of the export's graphs is fed."""
    batches = RawBatches((RawBatch(*pair) for pair in requests.with_origins()), len(requests.items))
    if graph is not export.encoder:
        batches = RawBatches(_decoder_feeds(export, requests, decoding, config), None)
    reading = Reading(graph.model, input_ports(graph.model), replace(config, skip_bad=False))
    return BatchStream(batches, reading, str(export.folder), requests.stream.random)


def _decoder_feeds(
    export: Export, requests: Requests, decoding: Decoding, config: Config
) -> Iterator[RawBatch]:
    """A first step on the prompt and the answer together, and a few of the cached steps.

    Attention is causal, so that one step computes what every cached step does, a token a row.
    """
    driver, generator = float_driver(export, decoding, config), np.random.default_rng(config.seed)
    wiring = driver.wiring
    for number, (request, origins) in enumerate(requests.with_origins()):
        context, tokens = driver.read(request)
        wanted = _CACHED_STEPS if wiring.branches else int(number % _CACHED_ONE_IN == 0)
        steps: list[Batch] = []
        if wanted or len(tokens) < decoding.most_tokens:  # a long prompt is sample enough
            for seen, (state, token) in enumerate(driver.generate(driver.start(context, tokens))):
                tokens = state.tokens
                place = seen if seen < wanted else generator.integers(seen + 1)  # a reservoir
                if place < wanted and state.cache and decoding.has_room(len(tokens) + 1):
                    steps[place : place + 1] = [driver.step_feed(state, token)]
        for feed in (wiring.feed(context, tokens, {}), *steps):
            yield RawBatch(feed, origins)


def _one_by_one(stream: BatchStream, export: Export) -> Iterator[Request]:
    ids, seen = ids_port(input_ports(export.sources[0].model)), 0
    for batch in stream:
        origins, seen = stream.origins[seen:], len(stream.origins)
        count = len(batch[ids.name] if ids else next(iter(batch.values())))
        for row in range(count):
            request = {
                k: v[row : row + 1] if v.shape[:1] == (count,) else v for k, v in batch.items()
            }
            if ids and not export.encoder:  # the loop makes the other inputs
                tokens, mask = request[ids.name], request.get("attention_mask")
                padded = mask is not None and mask.shape == tokens.shape and mask.any()
                request = {ids.name: tokens[mask != 0][None] if padded else tokens}
            origin = origins[row] if len(origins) == count else f"{origins[0]}, sample {row + 1}"
            yield Request(SpilledBatch(request), origin)
