"""Feed a decoder: its first step, and each later one from its cache."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.data.conform import describe_ports
from quantcli.data.texts.implied import implied_input, is_implied
from quantcli.errors import InputError
from quantcli.graph.branches import USE_CACHE
from quantcli.graph.load import Source
from quantcli.graph.signature import (
    Port,
    cache_capacity,
    cache_outputs,
    has_cache,
    ids_port,
    input_ports,
    is_cross_cache,
    output_ports,
)
from quantcli.pipeline.subjects.generation.embedding import TOKEN_IDS, Embed
from quantcli.pipeline.subjects.layout import RECORD_INSTEAD
from quantcli.runtimes import Session

ENCODED = "encoder_hidden_states"
_SWITCH = Port(USE_CACHE, np.dtype(bool), (1,))


@dataclass(frozen=True)
class Prefix:
    """The tokens so far, and what the decoder made of them. Several can go on from one."""

    context: Batch  # what the decoder takes from the encoder
    tokens: tuple[int, ...]
    prompt_length: int  # how many of them were given
    cache: Batch
    logits: Array  # for the next token

    @property
    def written(self) -> tuple[int, ...]:
        return self.tokens[self.prompt_length :]


class DecoderInputs:
    """What a decoder's inputs mean. It refuses a decoder that cannot be fed a token at a time.

    `sources` is its file, or those of its first and its cached steps. `given` names the inputs
    that the context will hold.
    """

    def __init__(self, sources: Sequence[Source], given: Collection[str]) -> None:
        # The first step's file comes last, as the other may fix the number of tokens at one.
        ports = {port.name: port for source in sources[::-1] for port in input_ports(source.model)}
        self.ports = list(ports.values())
        if len(sources) > 1:
            self.ports.append(_SWITCH)
        self.has_branches = any(port.role == "use_cache" for port in self.ports)
        self.presents = cache_outputs(self.ports, output_ports(sources[0].model))
        self.takes_embeddings = any(port.role == "embeddings" for port in self.ports)
        self.ids = self._token_port(sources[0], given)

    @property
    def capacity(self) -> int | None:
        """The most tokens that its cache and its mask can hold, if their length is fixed."""
        masks = (port for port in self.ports if port.role == "mask" and "encoder" not in port.name)
        widths = [port.shape[-1] for port in masks if port.shape]
        limits = (cache_capacity(self.ports), *widths)
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def feed(self, known: Batch, tokens: Sequence[int], new: int) -> dict[str, Array]:
        """For the last `new` of `tokens`. `known` has what the loop does not make."""
        real = np.ones((1, len(tokens)), bool)
        feed = {}
        for port in self.ports:
            if port.name in known:
                value = known[port.name]
            elif port is self.ids:
                value = np.array([tokens[-new:]])
            elif port.name in self.presents:
                value = port.empty_cache(batch_size=1)
            else:
                value = implied_input(port, real, new)
            feed[port.name] = np.asarray(value, port.dtype)
        return feed

    def _token_port(self, source: Source, given: Collection[str]) -> Port:
        def refusal(cause: str) -> InputError:
            return InputError(f"{source.path}: cannot be driven, as {cause}. {RECORD_INSTEAD}")

        ids = ids_port(self.ports)
        if ids is None and self.takes_embeddings and ENCODED not in given:
            ids = TOKEN_IDS
        known = {*self.presents, *given}
        unknown = [
            port
            for port in self.ports
            if not (port is ids or port.name in known or _is_made_by_the_loop(port))
        ]
        if any(port.name == ENCODED for port in unknown):
            raise InputError(
                f"{source.path}: reads an encoder's output, and there is no encoder_model.onnx "
                "beside it. Put that file back, or export the model again."
            )
        if unknown:
            raise refusal(f"its input {describe_ports(unknown)} is unknown")
        if ids is None or all(port.name != "logits" for port in output_ports(source.model)):
            raise refusal("it maps no token ids to logits")
        batch, *rest = ids.shape or (1, None)
        if (isinstance(batch, int) and batch > 1) or len(rest) != 1 or isinstance(rest[0], int):
            raise refusal(f"its input {describe_ports([ids])} has a fixed shape")
        return ids


class Decoder:
    """`sessions` has one session, or one for the first step and one for cached steps."""

    def __init__(
        self,
        inputs: DecoderInputs,
        sessions: Sequence[tuple[Source, Session]],
        embed: Embed | None = None,
    ) -> None:
        self.inputs = inputs
        self._sessions = [(session, input_names(source)) for source, session in sessions]
        self._embed = embed

    def feed(self, context: Batch, tokens: Sequence[int], cache: Batch) -> dict[str, Array]:
        """With a cache, only the last token is new."""
        new = 1 if cache else len(tokens)
        embedded = self._embed(np.array([tokens[-new:]])) if self._embed else {}
        return self.inputs.feed({**cache, **context, **embedded}, tokens, new)

    def start(
        self, context: Batch, tokens: Sequence[int], prompt_length: int | None = None
    ) -> Prefix:
        """By default, all the tokens are the prompt."""
        outputs = self._run(self.feed(context, tokens, {}))
        cache = {}
        for past, present in self.inputs.presents.items():
            cache[past] = frozen(outputs[present]) if is_cross_cache(past) else outputs[present]
        given = prompt_length or len(tokens)
        return Prefix(context, tuple(tokens), given, cache, _last_logits(outputs))

    def last_logits(self, context: Batch, tokens: Sequence[int], count: int) -> Array:
        """After each of the last `count` tokens, from one run. A pruned head gives one row."""
        return self._run(self.feed(context, tokens, {}))["logits"][0, -count:].copy()

    def step_feed(self, prefix: Prefix, token: int) -> dict[str, Array]:
        return self.feed(prefix.context, (*prefix.tokens, token), prefix.cache)

    def advance(self, prefix: Prefix, token: int) -> Prefix:
        outputs = self._run(self.step_feed(prefix, token))
        # The encoder's keys and values are computed once; later steps give placeholders for them.
        cache = {
            past: prefix.cache[past] if is_cross_cache(past) else outputs[present]
            for past, present in self.inputs.presents.items()
        }
        tokens = (*prefix.tokens, token)
        return replace(prefix, tokens=tokens, cache=cache, logits=_last_logits(outputs))

    def _run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        is_cached = np.any(feed.get(USE_CACHE, False))
        session, names = self._sessions[-1 if is_cached else 0]
        return session.run({name: feed[name] for name in names})


def last_steps(source: Source, session: Session, batches: Sequence[Batch]) -> list[Batch]:
    """For the first prompt of each batch: its last token, with the rest in the cache.

    Empty for a graph with no cache, or no token ids.
    """
    ports = input_ports(source.model)
    if not has_cache(ports) or ids_port(ports) is None:
        return []
    given = [port.name for port in ports if port.name.startswith("encoder_")]
    decoder = Decoder(DecoderInputs([source], given), [(source, session)])
    steps: list[Batch] = []
    for batch in batches:
        tokens = batch[decoder.inputs.ids.name][:1].ravel().tolist()
        if len(tokens) > 1 and decoder.inputs.presents:
            prefix = decoder.start({name: batch[name][:1] for name in given}, tokens[:-1])
            decoder.advance(prefix, tokens[-1])  # to show that the step runs
            steps.append(decoder.step_feed(prefix, tokens[-1]))
    return steps


def input_names(source: Source) -> list[str]:
    return [port.name for port in input_ports(source.model)]


def frozen(array: Array) -> Array:
    """A read-only array that many feeds hold goes to a scratch file only once."""
    array = array.copy()
    array.flags.writeable = False
    return array


def _last_logits(outputs: Mapping[str, Array]) -> Array:
    return outputs["logits"][0, -1].copy()


def _is_made_by_the_loop(port: Port) -> bool:
    """A cache is so only if an output gives the next one."""
    return port.role == "embeddings" or (is_implied(port) and port.role != "cache")
