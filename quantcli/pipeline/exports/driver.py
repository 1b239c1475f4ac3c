"""Run an export's generation loop, one request at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.data.conform import describe_ports
from quantcli.errors import InputError
from quantcli.graph.branches import USE_CACHE
from quantcli.graph.load import Source
from quantcli.graph.signature import (
    Port,
    cache_outputs,
    ids_port,
    input_ports,
    is_cross_cache,
    output_ports,
)
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.layout import RECORD_INSTEAD, Export
from quantcli.runtimes import Session

_ENCODED = "encoder_hidden_states"
_SWITCH = Port(USE_CACHE, np.dtype(bool), (1,))


@dataclass(frozen=True)
class Prefix:
    """Where a generation stands. It never changes, so several can go on from one."""

    context: Batch  # what the decoder takes from the encoder
    tokens: tuple[int, ...]
    prompt: int  # how many of them were given
    cache: Batch
    logits: Array  # for the next token

    @property
    def written(self) -> tuple[int, ...]:
        return self.tokens[self.prompt :]


class DecoderInputs:
    """What the decoder's inputs mean. It refuses a decoder that the loop cannot feed."""

    def __init__(self, export: Export) -> None:
        path = export.decoders[0].path
        # The first step's file comes last, as the other may fix the number of tokens at one.
        ports = {p.name: p for source in export.decoders[::-1] for p in input_ports(source.model)}
        self.ports = [*ports.values(), *[_SWITCH] * (len(export.decoders) - 1)]
        self.ids = ids_port(self.ports)
        self.branches = any(port.role == "use_cache" for port in self.ports)
        outputs = output_ports(export.decoders[0].model)
        self.presents = cache_outputs(self.ports, outputs)
        known = {*self.presents, *[_ENCODED] * bool(export.encoder)}
        unknown = [
            port
            for port in self.ports
            if not (port is self.ids or port.name in known or _is_made_up(port))
        ]
        if any(port.name == _ENCODED for port in unknown):
            raise InputError(
                f"{path}: reads an encoder's output, and there is no encoder_model.onnx beside it. "
                "Put that file back, or export the model again."
            )
        if self.ids is None or unknown or all(port.name != "logits" for port in outputs):
            cause = f"its input {describe_ports(unknown)} is unknown" if unknown else ""
            raise InputError(
                f"{path}: cannot be driven, as {cause or 'it maps no token ids to logits'}. "
                f"{RECORD_INSTEAD}"
            )
        batch, *rest = self.ids.shape or (1, None)
        if (isinstance(batch, int) and batch > 1) or len(rest) != 1 or isinstance(rest[0], int):
            raise InputError(
                f"{path}: cannot be driven, as its input {describe_ports([self.ids])} has a fixed "
                f"shape. {RECORD_INSTEAD}"
            )

    def feed(self, context: Batch, tokens: Sequence[int], cache: Batch) -> dict[str, Array]:
        """With a cache, only the last token is new."""
        positions = np.arange(len(tokens) - 1 if cache else 0, len(tokens))
        feed = {}
        for port in self.ports:
            if port.name in context or port.name in cache:
                value = context[port.name] if port.name in context else cache[port.name]
            elif port.name in self.presents:
                shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
                shape[port.past_axis or 0] = 0
                value = np.zeros(shape)
            elif port is self.ids:
                value = np.array(tokens)[None, positions]
            elif port.role == "use_cache":
                value = np.full([1] * len(port.shape or ()), bool(cache))
            elif port.role == "positions":
                value = positions if len(port.shape or "??") == 1 else positions[None]
            elif port.role == "types":
                value = np.zeros((1, len(positions)))
            else:
                value = np.ones((1, len(tokens)))
            feed[port.name] = np.asarray(value, port.dtype)
        return feed


class Driver:
    def __init__(
        self, export: Export, decoding: Decoding, open_session: Callable[[Source], Session]
    ) -> None:
        self.wiring, self.decoding = DecoderInputs(export), decoding
        self.encoder = open_session(export.encoder) if export.encoder else None
        self.decoder = _Decoder(export.decoders, open_session)

    def begin(self, request: Batch) -> Prefix:
        """Run the encoder and the first step."""
        context, tokens = self.read(request)
        return self.start(context, tokens)

    def read(self, request: Batch) -> tuple[Batch, tuple[int, ...]]:
        """The context and the prompt."""
        if self.encoder is None:
            assert self.wiring.ids
            prompt = request[self.wiring.ids.name][0, : self.decoding.longest_prompt]
            return {}, tuple(prompt.tolist())
        outputs = self.encoder.run(request)
        hidden = _frozen(outputs.get("last_hidden_state", next(iter(outputs.values()))))
        mask = request.get("attention_mask", hidden[:0])  # a mask of audio has another length
        mask = mask if mask.shape == hidden.shape[:2] else np.ones(hidden.shape[:2], int)
        context: Batch = {_ENCODED: hidden, "encoder_attention_mask": mask}
        tokens: list[int] = []
        for token in self.decoding.opening():
            if token is None:
                token = self.decoding.detect_language(self.start(context, tokens).logits)
            tokens.append(token)
        return context, tuple(tokens)

    def start(self, context: Batch, tokens: Sequence[int]) -> Prefix:
        outputs = self.decoder.run(self.wiring.feed(context, tokens, {}))
        cache = {past: outputs[present] for past, present in self.wiring.presents.items()}
        cache |= {name: _frozen(value) for name, value in cache.items() if is_cross_cache(name)}
        return Prefix(context, tuple(tokens), len(tokens), cache, outputs["logits"][0, -1].copy())

    def step_feed(self, state: Prefix, token: int) -> dict[str, Array]:
        return self.wiring.feed(state.context, (*state.tokens, token), state.cache)

    def advance(self, state: Prefix, token: int) -> Prefix:
        outputs = self.decoder.run(self.step_feed(state, token))
        # The encoder's keys and values are computed once; later steps give placeholders for them.
        cache = {
            past: state.cache[past] if is_cross_cache(past) else outputs[present]
            for past, present in self.wiring.presents.items()
        }
        logits = outputs["logits"][0, -1].copy()
        return replace(state, tokens=(*state.tokens, token), cache=cache, logits=logits)

    def choose(self, state: Prefix) -> int:
        return self.decoding.choose(state.logits, state.tokens, len(state.written))

    def generate(self, state: Prefix) -> Iterator[tuple[Prefix, int]]:
        """Each state from this one on, with the token that it chose."""
        while True:
            token = self.choose(state)
            yield state, token
            if self.decoding.ends(token, len(state.tokens) + 1, len(state.written) + 1):
                return
            state = self.advance(state, token)


class _Decoder:
    """One session, or one for each branch. Each takes what it has inputs for."""

    def __init__(
        self, sources: Sequence[Source], open_session: Callable[[Source], Session]
    ) -> None:
        self._sessions = [
            (open_session(source), [port.name for port in input_ports(source.model)])
            for source in sources
        ]

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        session, names = self._sessions[-1 if np.any(feed.get(USE_CACHE, False)) else 0]
        return session.run({name: feed[name] for name in names})


def _is_made_up(port: Port) -> bool:
    return port.role in ("mask", "positions", "types", "use_cache") and len(port.shape or ()) <= 2


def _frozen(array: Array) -> Array:
    """A read-only array that many feeds hold goes to a scratch file only once."""
    array = array.copy()
    array.flags.writeable = False
    return array
