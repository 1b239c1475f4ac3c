"""Run an export's generation loop, one request at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Batch
from quantcli.pipeline.subjects.generation.decoder import ENCODED, Decoder, Prefix, frozen
from quantcli.pipeline.subjects.generation.decoding import Decoding
from quantcli.runtimes import Session


@dataclass(frozen=True)
class Driver:
    """A request is the encoder's inputs, or the prompt of a decoder alone."""

    encoder: Session | None
    decoder: Decoder
    decoding: Decoding

    def begin(self, request: Batch) -> Prefix:
        """Run the encoder and the first step."""
        context, tokens = self.read(request)
        return self.decoder.start(context, tokens)

    def read(self, request: Batch) -> tuple[Batch, tuple[int, ...]]:
        """The context and the prompt."""
        if self.encoder is None:
            prompt = request[self.decoder.inputs.ids.name][0, : self.decoding.longest_prompt]
            return {}, tuple(prompt.tolist())
        context = _context(request, self.encoder)
        tokens: list[int] = []
        for token in self.decoding.opening():
            if token is None:
                token = self.decoding.detect_language(self.decoder.start(context, tokens).logits)
            tokens.append(token)
        return context, tuple(tokens)

    def choose(self, prefix: Prefix) -> int:
        return self.decoding.choose(prefix.logits, prefix.tokens, len(prefix.written))

    def generate(self, prefix: Prefix) -> Iterator[tuple[Prefix, int]]:
        """Each prefix from this one on, with the token that follows it."""
        while True:
            token = self.choose(prefix)
            yield prefix, token
            if self.decoding.ends(token, len(prefix.tokens) + 1, len(prefix.written) + 1):
                return
            prefix = self.decoder.advance(prefix, token)


def _context(request: Batch, encoder: Session) -> Batch:
    outputs = encoder.run(request)
    hidden = frozen(outputs.get("last_hidden_state", next(iter(outputs.values()))))
    mask = request.get("attention_mask")
    if mask is None or mask.shape != hidden.shape[:2]:  # a mask of audio has another length
        mask = np.ones(hidden.shape[:2], int)
    return {ENCODED: hidden, "encoder_attention_mask": mask}
