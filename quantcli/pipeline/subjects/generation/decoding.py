"""Choose tokens as generation_config.json says, and as transformers' greedy search does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.data.companions import GenerationConfig


@dataclass(frozen=True)
class Decoding:
    config: GenerationConfig
    most_tokens: int  # to generate for one request

    @property
    def longest_prompt(self) -> int | None:
        """One that leaves the decoder positions to write in."""
        positions = self.config.positions
        if positions is None or positions < 2:
            return None
        return max(positions - self.most_tokens, positions // 2)

    def opening(self) -> list[int | None]:
        """The decoder's first tokens, after an encoder. None is a language yet to be detected."""
        config = self.config
        start = config.decoder_start_token_id
        tokens = [config.bos_token_id if start is None else start]
        forced = [token for _, token in sorted(config.forced_decoder_ids, key=lambda x: x[0])]
        if config.lang_to_id:
            tokens += self._language_and_task(forced)
        else:
            forced = forced or [config.forced_bos_token_id]
            tokens += [token for token in forced if token is not None]
        if config.no_timestamps_token_id not in (None, *tokens):
            tokens.append(config.no_timestamps_token_id)
        return tokens

    def detect_language(self, logits: Array) -> int:
        known = (token for token in self.config.lang_to_id.values() if 0 <= token < len(logits))
        return max(known, key=lambda token: logits[token], default=0)

    def choose(self, logits: Array, tokens: Sequence[int], written: int) -> int:
        """The token after `tokens`, of which the last `written` were generated."""
        scores = logits.astype(np.float32)
        penalty = self.config.repetition_penalty
        if penalty != 1:
            seen = scores[list(tokens)]
            scores[list(tokens)] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = [token for token in self._banned(tokens, written) if 0 <= token < len(scores)]
        scores[banned] = -np.inf
        return int(scores.argmax())

    def ends(self, token: int, length: int, written: int) -> bool:
        """`length` and `written` count `token`."""
        return token in self._endings or written >= self.most_tokens or not self.has_room(length)

    def has_room(self, length: int) -> bool:
        positions = self.config.positions
        return positions is None or not 0 < positions < length

    def _language_and_task(self, forced: Sequence[int | None]) -> Iterator[int | None]:
        """Whisper's. The config's own choice wins over the forced tokens of older exports."""
        config = self.config
        language = config.language_token
        if language is None:
            language = next((x for x in forced if x in config.lang_to_id.values()), None)
        yield language
        task = (
            config.task_to_id.get(config.task or "")
            or next((x for x in forced if x in config.task_to_id.values()), None)
            or config.task_to_id.get("transcribe")
        )
        if task:
            yield task

    def _banned(self, tokens: Sequence[int], written: int) -> Iterator[int]:
        config = self.config
        yield from config.suppress_tokens
        if not written:
            yield from config.begin_suppress_tokens
        if written < config.min_new_tokens or len(tokens) < config.min_length:
            yield from self._endings
        phrases = [words for words in config.bad_words_ids if words != self._endings[:1]]
        if size := config.no_repeat_ngram_size:
            phrases += [list(tokens[i : i + size]) for i in range(len(tokens) - size + 1)]
        for *beginning, last in phrases:
            if list(tokens[len(tokens) - len(beginning) :]) == beginning:
                yield last

    @property
    def _endings(self) -> list[int]:
        endings = self.config.eos_token_id
        return [endings] if isinstance(endings, int) else endings
