"""genai_config.json, which tells onnxruntime-genai what a folder's graphs are and how they run."""

from typing import Any

import msgspec


class Graph(msgspec.Struct, frozen=True, kw_only=True):
    filename: str | None = None


class Model(msgspec.Struct, frozen=True, kw_only=True):
    context_length: int | None = None
    eos_token_id: int | list[int] | None = None
    decoder: Graph = Graph()
    embedding: Graph = Graph()
    encoder: Graph = Graph()
    vision: Graph = Graph()
    speech: Graph = Graph()


class Search(msgspec.Struct, frozen=True, kw_only=True):
    """These have the names and meanings that they have in transformers."""

    do_sample: bool | None = None
    num_beams: int | None = None
    min_length: int | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None


class GenaiConfig(msgspec.Struct, frozen=True, kw_only=True):
    model: Model = Model()
    search: Search = Search()

    @property
    def generation_keys(self) -> dict[str, Any]:
        """What it says of generation, by the fields of `GenerationConfig`."""
        keys = msgspec.structs.asdict(self.search)
        keys["eos_token_id"] = self.model.eos_token_id
        keys["positions"] = self.model.context_length
        return {key: value for key, value in keys.items() if value is not None}
