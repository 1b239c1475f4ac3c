"""Have a quick model draft a slow one's answer (speculative decoding; Leviathan et al. 2023).

A float model that runs a block at a time reads all its weights from files for each step. One run
on the prompt and a draft gives its logits after each drafted token. They are its own answer's, as
far as the first token that it would not have chosen.
"""

from collections.abc import Iterator, Sequence

from quantcli.arrays import Array
from quantcli.pipeline.subjects.generation.decoder import Prefix
from quantcli.pipeline.subjects.generation.driver import Driver

_TOKENS_FOR_A_STEP = 64  # multiplying this many by the weights takes about as long as reading them


def speculated(slow: Driver, quick: Driver, start: Prefix) -> Iterator[tuple[Array, int]]:
    """The logits and the token of each step in `slow`'s answer. `start` is `quick`'s prompt."""
    tokens = start.tokens
    prefix = start
    while True:
        # Each prefix has a whole cache of its own, so only the tokens are kept.
        draft = [token for _, token in quick.generate(prefix)]
        drafted = (*tokens, *draft[:-1])
        logits = slow.decoder.last_logits(start.context, drafted, count=len(draft))
        if len(logits) < len(draft):  # its head scores the last token alone
            break
        for row, guess in zip(logits, draft, strict=True):
            written = len(tokens) - start.prompt_length
            token = slow.decoding.choose(row, tokens, written)
            yield row, token
            tokens = (*tokens, token)
            if slow.decoding.ends(token, len(tokens), written + 1):
                return
            if token != guess:
                break
        gained = tokens[len(prefix.tokens) :]
        if len(gained) <= len(drafted) / _TOKENS_FOR_A_STEP:
            break
        for token in gained:
            prefix = quick.decoder.advance(prefix, token)
    yield from _step_by_step(slow, start, tokens)


def _step_by_step(
    slow: Driver, start: Prefix, tokens: Sequence[int]
) -> Iterator[tuple[Array, int]]:
    prefix = slow.decoder.start(start.context, tokens, prompt_length=start.prompt_length)
    return ((prefix.logits, token) for prefix, token in slow.generate(prefix))
