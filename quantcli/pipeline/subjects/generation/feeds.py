"""The user's requests, and a sample of what the decoder receives as the float model answers."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from quantcli.arrays import Batch
from quantcli.data.reading import RawBatch
from quantcli.data.stream import BatchStream
from quantcli.graph.load import Source
from quantcli.graph.signature import Port
from quantcli.pipeline.samples import SampleSet, Traced, traced
from quantcli.pipeline.subjects.generation.driver import Driver
from quantcli.pipeline.subjects.generation.embedding import embedding_feed

_CACHED_STEPS = 3  # a request, where they have a branch of their own
_CACHED_ONE_IN = 8  # requests, where they run the same nodes as the prompt


def one_by_one(stream: BatchStream, ids: Port | None, *, as_prompts: bool) -> Iterator[Traced]:
    """A request for each sample. A prompt is its real tokens alone; the loop makes the rest."""
    for batch, origins in traced(stream):
        count = len(batch[ids.name] if ids else next(iter(batch.values())))
        for row in range(count):
            request: Batch = {
                name: array[row : row + 1] if array.shape[:1] == (count,) else array
                for name, array in batch.items()
            }
            if ids and as_prompts:
                request = _without_padding(request, ids)
            origin = origins[row] if len(origins) == count else f"{origins[0]}, sample {row + 1}"
            yield Traced(request, [origin])


def decoder_feeds(driver: Driver, requests: SampleSet, seed: int) -> Iterator[RawBatch]:
    """A first step on the prompt and the answer together, and a few of the cached steps.

    Attention is causal, so that one step computes what every cached step does, a token a row. A
    long prompt is sample enough, and needs no answer.
    """
    generator = np.random.default_rng(seed)
    decoder = driver.decoder
    for number, (request, origins) in enumerate(requests.traced()):
        context, tokens = driver.read(request)
        wanted = _CACHED_STEPS if decoder.inputs.has_branches else int(number % _CACHED_ONE_IN == 0)
        steps: list[Batch] = []
        is_enough = len(tokens) >= driver.decoding.most_tokens and not decoder.inputs.has_branches
        if wanted or not is_enough:
            answer = driver.generate(decoder.start(context, tokens))
            for seen, (prefix, token) in enumerate(islice(answer, wanted if is_enough else None)):
                tokens = prefix.tokens
                place = seen if seen < wanted else generator.integers(seen + 1)  # a reservoir
                if place < wanted and prefix.cache and driver.decoding.has_room(len(tokens) + 1):
                    steps[place : place + 1] = [decoder.step_feed(prefix, token)]
        for feed in (decoder.feed(context, tokens, {}), *steps):
            yield RawBatch(feed, origins)


def _without_padding(request: Batch, ids: Port) -> Batch:
    tokens = request[ids.name]
    mask = request.get("attention_mask")
    if mask is not None and mask.shape == tokens.shape and mask.any():
        tokens = tokens[mask != 0][None]
    return {ids.name: tokens}


def embedder_feeds(embedder: Source, requests: SampleSet) -> Iterator[RawBatch]:
    for request, origins in requests.traced():
        (prompt,) = request.values()
        yield RawBatch(embedding_feed(embedder, prompt), origins)
