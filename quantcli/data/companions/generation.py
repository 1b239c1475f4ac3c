"""How a model generates: generation_config.json, or in older exports config.json."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from quantcli.data.companions.languages import language_code
from quantcli.data.companions.parsing import given

_POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions")


class GenerationConfig(msgspec.Struct, kw_only=True):
    """The fields are transformers', but for the first."""

    positions: int | None = None  # that the decoder has
    eos_token_id: int | list[int] = []
    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    forced_bos_token_id: int | None = None
    forced_decoder_ids: list[tuple[int, int | None]] = []
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    bad_words_ids: list[Annotated[list[int], Meta(min_length=1)]] = []
    min_length: int = 0
    min_new_tokens: int = 0
    max_new_tokens: Annotated[int, Meta(gt=0)] | None = None
    repetition_penalty: Annotated[float, Meta(gt=0)] = 1
    no_repeat_ngram_size: Annotated[int, Meta(ge=0)] = 0
    do_sample: bool = False
    num_beams: int = 1

    # Whisper's.
    lang_to_id: dict[str, int] = {}
    task_to_id: dict[str, int] = {}
    language: str | None = None
    task: str | None = None
    no_timestamps_token_id: int | None = None

    def __post_init__(self) -> None:
        if self.language and self.lang_to_id and self.language_token is None:
            raise ValueError(f"the language {self.language!r} is none of those in lang_to_id")

    @property
    def language_token(self) -> int | None:
        """The token for `language`, which may be spelled "Hindi", "hi" or "<|hi|>"."""
        return self.lang_to_id.get(f"<|{language_code(self.language or '')}|>")


def generation_keys(model: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """From config.json and generation_config.json. Beside the second, the first gives only ids."""
    decoder = given(model.get("decoder")) | given(model)
    if own:
        token_ids = {key: value for key, value in decoder.items() if key.endswith("_token_id")}
        keys = token_ids | given(own)
    else:
        keys = dict(decoder)
    keys["positions"] = next((decoder[key] for key in _POSITIONS if key in decoder), None)
    return keys
