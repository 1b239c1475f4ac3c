"""Choose tokens as generation_config.json says, and as transformers' greedy search does."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from quantcli.arrays import Array
from quantcli.errors import InputError, first_line
from quantcli.pipeline.exports.layout import Export

# A decoder alone may never stop; what follows an encoder is a sentence or a transcript.
_MOST_CONTINUED, _MOST_ANSWERED = 32, 128
_POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions")


class Decoding(msgspec.Struct):
    """The fields are transformers', but for the first two."""

    most_tokens: int  # to generate for one request
    positions: int | None = None  # that the decoder has
    eos_token_id: int | list[int] = []
    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    forced_bos_token_id: int | None = None
    forced_decoder_ids: list[tuple[int, int | None]] = []
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    bad_words_ids: list[Annotated[list[int], msgspec.Meta(min_length=1)]] = []
    min_length: int = 0
    min_new_tokens: int = 0
    max_new_tokens: Annotated[int, msgspec.Meta(gt=0)] | None = None
    repetition_penalty: Annotated[float, msgspec.Meta(gt=0)] = 1
    no_repeat_ngram_size: Annotated[int, msgspec.Meta(ge=0)] = 0
    do_sample: bool = False
    num_beams: int = 1
    # Whisper's.
    lang_to_id: dict[str, int] = {}
    task_to_id: dict[str, int] = {}
    language: str | None = None
    task: str | None = None
    no_timestamps_token_id: int | None = None

    @classmethod
    def of(cls, export: Export) -> Self:
        """Older exports keep these settings in config.json."""
        model, own = export.settings("config.json"), export.settings("generation_config.json")
        decoder = _given(model.get("decoder")) | _given(model)
        tokens = {key: value for key, value in decoder.items() if key.endswith("_token_id")}
        settings = tokens | _given(own) if own else decoder
        settings["positions"] = next((decoder[key] for key in _POSITIONS if key in decoder), None)
        settings["most_tokens"] = _MOST_ANSWERED if export.encoder else _MOST_CONTINUED
        try:
            decoding = msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{export.folder}: its generation settings cannot be followed ({first_line(error)})"
                ". Copy the config.json and generation_config.json that came with the model."
            ) from error
        if export.encoder and None in decoding.opening()[:1]:
            raise InputError(
                f"{export.folder}: nothing says which token the decoder starts with. Put the "
                "model's generation_config.json or config.json in the folder."
            )
        decoding.most_tokens = min(decoding.most_tokens, decoding.max_new_tokens or 2**62)
        return decoding

    @property
    def longest_prompt(self) -> int | None:
        """One that leaves the decoder positions to write in."""
        if self.positions is None or self.positions < 2:
            return None
        return max(self.positions - self.most_tokens, self.positions // 2)

    def opening(self) -> list[int | None]:
        """The decoder's first tokens, after an encoder. None is a language yet to be detected."""
        start = self.decoder_start_token_id
        tokens = [self.bos_token_id if start is None else start]
        forced = [token for _, token in sorted(self.forced_decoder_ids, key=lambda x: x[0])]
        if self.lang_to_id:
            language = next((t for t in forced if t in self.lang_to_id.values()), None)
            task = next((t for t in forced if t in self.task_to_id.values()), None)
            task = self.task_to_id.get(self.task or ("" if task else "transcribe"), task)
            code = (self.language or "").strip("<|>")
            tokens += [self.lang_to_id.get(f"<|{code}|>", language), *filter(None, [task])]
        else:
            tokens += [t for t in forced or [self.forced_bos_token_id] if t is not None]
        if self.no_timestamps_token_id not in (None, *tokens):
            tokens.append(self.no_timestamps_token_id)
        return tokens

    def detect_language(self, logits: Array) -> int:
        known = (token for token in self.lang_to_id.values() if 0 <= token < len(logits))
        return max(known, key=lambda token: logits[token], default=0)

    def choose(self, logits: Array, tokens: Sequence[int], written: int) -> int:
        """The token after `tokens`, of which the last `written` were generated."""
        scores = logits.astype(np.float32)
        if self.repetition_penalty != 1:
            seen, penalty = scores[list(tokens)], self.repetition_penalty
            scores[list(tokens)] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = [*self.suppress_tokens, *([] if written else self.begin_suppress_tokens)]
        if written < self.min_new_tokens or len(tokens) < self.min_length:
            banned += self._endings
        phrases: list[Sequence[int]] = [w for w in self.bad_words_ids if w != self._endings[:1]]
        if size := self.no_repeat_ngram_size:
            phrases += [tokens[i : i + size] for i in range(len(tokens) - size + 1)]
        banned += [p[-1] for p in phrases if [*tokens[len(tokens) + 1 - len(p) :]] == [*p[:-1]]]
        scores[[token for token in banned if 0 <= token < len(scores)]] = -np.inf
        return int(scores.argmax())

    def ends(self, token: int, length: int, written: int) -> bool:
        """`length` and `written` count `token`."""
        return token in self._endings or written >= self.most_tokens or not self.has_room(length)

    def has_room(self, length: int) -> bool:
        return self.positions is None or not 0 < self.positions < length

    @property
    def _endings(self) -> list[int]:
        return [self.eos_token_id] if isinstance(self.eos_token_id, int) else self.eos_token_id


def _given(settings: Any) -> dict[str, Any]:
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: value for key, value in items if value is not None}
