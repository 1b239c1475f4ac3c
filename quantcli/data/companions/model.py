"""What config.json and a sentence-transformers pooling module say about a model."""

from typing import Literal

import msgspec


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    """config.json. The fields are transformers'."""

    architectures: list[str] = []
    model_type: str | None = None
    is_encoder_decoder: bool = False
    tie_word_embeddings: bool = False
    problem_type: str | None = None
    id2label: dict[int, str | int] = {}
    pad_token_id: int | None = None

    @property
    def class_names(self) -> dict[int, str]:
        return {number: str(name) for number, name in self.id2label.items()}

    @property
    def is_causal(self) -> bool:
        return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in self.architectures)


class Pooling(msgspec.Struct, frozen=True, kw_only=True):
    """1_Pooling/config.json."""

    pooling_mode_cls_token: bool = False
    pooling_mode_lasttoken: bool = False

    @property
    def mode(self) -> Literal["mean", "first", "last"]:
        if self.pooling_mode_cls_token:
            return "first"
        if self.pooling_mode_lasttoken:
            return "last"
        return "mean"
