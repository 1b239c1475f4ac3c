"""The one reader of the files that lie beside a model. It finds them, and hands on typed values.

To read another file, write a struct for it and a property here that calls `read`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from quantcli.config.data import DataSettings
from quantcli.data.companions import parsing
from quantcli.data.companions.genai import GenaiConfig
from quantcli.data.companions.generation import GenerationConfig, generation_keys
from quantcli.data.companions.model import ModelConfig, Pooling
from quantcli.data.companions.parsing import Settings
from quantcli.data.companions.processors import FeatureExtractor, ImageProcessor, TimmConfig
from quantcli.data.companions.tokenizer import (
    Padding,
    TemplateSource,
    TokenizerConfig,
    TokenizerFile,
    pieces_by_number,
    special_tokens,
)
from quantcli.errors import InputError

__all__ = ["Companions", "GenerationConfig", "ModelConfig"]

_TOKENIZERS = (
    *("tokenizer.json", "source.spm", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("tokenizer.model", "merges.txt", "vocab.txt"),
)
_IMAGE_KEYS = {"size", "crop_size", "image_mean", "do_resize", "do_rescale"}


@dataclass
class Companions:
    """A file that is not there gives its defaults, or None where there are none."""

    folders: Sequence[Path] = ()  # searched in order
    settings: DataSettings = field(default_factory=DataSettings)  # --tokenizer, --preprocessor
    as_hints: bool = False  # a bad file or key counts as absent, and stops nothing
    files: list[Path] = field(default_factory=list)  # those that were read

    @classmethod
    def beside(
        cls, model: Path | None, settings: DataSettings | None = None, *, as_hints: bool = False
    ) -> Self:
        """`model` is a graph's file, or the folder that holds it."""
        folders = []
        if model is not None:
            folder = model.absolute() if model.is_dir() else model.absolute().parent
            folders.append(folder)
            if folder.name == "onnx":  # as Hugging Face repositories are laid out
                folders.append(folder.parent)
        return cls(folders, settings or DataSettings(), as_hints)

    def find(self, name: str) -> Path | None:
        places = (folder / name for folder in self.folders)
        return next((place for place in places if place.is_file()), None)

    def read(self, name: str, kind: type[Settings]) -> Settings:
        path = self.find(name)
        return self._typed(self._object(path), kind, path)

    @cached_property
    def hints(self) -> "Companions":
        return replace(self, as_hints=True)

    @cached_property
    def model(self) -> ModelConfig:
        return self.read("config.json", ModelConfig)

    @cached_property
    def pooling(self) -> Pooling:
        return self.read("1_Pooling/config.json", Pooling)

    @cached_property
    def genai(self) -> GenaiConfig:
        return self.read("genai_config.json", GenaiConfig)

    @cached_property
    def generation(self) -> GenerationConfig:
        model_path = self.find("config.json")
        own_path = self.find("generation_config.json")
        keys = generation_keys(self._object(model_path), self._object(own_path))
        keys |= self.genai.generation_keys
        path = self.find("genai_config.json") or own_path or model_path
        return self._typed(keys, GenerationConfig, path)

    @cached_property
    def vocabulary(self) -> dict[int, str]:
        """Each token's text, by its number."""
        pieces: object = self._object(self.find("vocab.json"))
        if not pieces:
            tokenizer = self._object(self.find("tokenizer.json"))
            pieces = parsing.given(tokenizer.get("model")).get("vocab")
        return pieces_by_number(pieces)

    @cached_property
    def tokenizer_path(self) -> Path | None:
        return self._named_or_found(self.settings.tokenizer, *_TOKENIZERS)

    @cached_property
    def tokenizer_file(self) -> TokenizerFile:
        path = self.tokenizer_path
        if path is None:
            return TokenizerFile()
        self._note(path)
        if path.suffix in (".txt", ".model", ".spm") or path.name == "vocab.json":
            is_left = self.tokenizer_config.padding_side == "left"
            return TokenizerFile(padding=Padding(direction="Left" if is_left else "Right"))
        content = self._object(path)
        return self._typed(content | {"content": content}, TokenizerFile, path)

    @cached_property
    def tokenizer_config(self) -> TokenizerConfig:
        path = self._beside_tokenizer("tokenizer_config.json")
        content = self._object(path)
        older = self._object(self._beside_tokenizer("special_tokens_map.json"))
        keys = content | {"special_tokens": special_tokens(older) | special_tokens(content)}
        return self._typed(keys, TokenizerConfig, path)

    @cached_property
    def chat_template(self) -> TemplateSource | None:
        if path := self._beside_tokenizer("chat_template.jinja"):
            self._note(path)
            text = parsing.text_of(path)
        elif text := self.tokenizer_config.default_template:
            path = self._beside_tokenizer("tokenizer_config.json")
        else:  # a processor's, which holds the same key
            path = self._beside_tokenizer("chat_template.json")
            text = self._typed(self._object(path), TokenizerConfig, path).default_template
        return TemplateSource(path, text) if path and text else None

    @cached_property
    def image_processor(self) -> tuple[Path, ImageProcessor | TimmConfig] | None:
        path, keys = self._processor("image_processor")
        if path is None:
            path = self.find("config.json")
            keys = self.hints._object(path)
            if path is None or not _timm_keys(keys):
                return None
        if timm := _timm_keys(keys):
            return path, parsing.typed(timm, TimmConfig, path)
        if not _IMAGE_KEYS & set(keys):
            raise InputError(
                f"{path}: is not an image processor's settings (it has no size or image_mean). "
                "Give another with --preprocessor."
            )
        fields = ImageProcessor.__struct_fields__
        others = [key for key, value in keys.items() if value and key not in fields]
        return path, parsing.typed(keys | {"other_keys": others}, ImageProcessor, path)

    @cached_property
    def feature_extractor(self) -> tuple[Path, FeatureExtractor] | None:
        path, keys = self._processor("feature_extractor")
        if path is None:
            return None
        return path, parsing.typed(keys, FeatureExtractor, path)

    def _processor(self, section: str) -> tuple[Path | None, dict[str, Any]]:
        """transformers 5 nests the settings in processor_config.json, and prefers that file."""
        named = self.settings.preprocessor
        places = self if named is None else Companions([Path(named).expanduser()])
        path = places.find("processor_config.json")
        if section not in self._object(path):
            path = self._named_or_found(named, "preprocessor_config.json")
        content = self._object(path)
        return path, parsing.given(content.get(section, content))

    def _named_or_found(self, named: str | None, *names: str) -> Path | None:
        """The file, or the folder's file, that a flag names; or else the one beside the model."""
        if named is None:
            return next(filter(None, map(self.find, names)), None)
        path = Path(named).expanduser()
        if path.is_dir():
            path = Companions([path])._named_or_found(None, *names) or path / names[0]
        if not path.is_file():
            raise InputError(f"{path}: no such file. Give the path of a {names[0]}.")
        return path

    def _beside_tokenizer(self, name: str) -> Path | None:
        if self.tokenizer_path is None:
            return self.find(name)
        return Companions([self.tokenizer_path.parent]).find(name)

    def _object(self, path: Path | None) -> dict[str, Any]:
        if path is None:
            return {}
        self._note(path)
        try:
            return parsing.object_in(path)
        except InputError:
            if self.as_hints:
                return {}
            raise

    def _typed(self, keys: dict[str, Any], kind: type[Settings], path: Path | None) -> Settings:
        if self.as_hints:
            return parsing.typed_where_valid(keys, kind)
        return parsing.typed(keys, kind, path)

    def _note(self, path: Path) -> None:
        if path not in self.files:
            self.files.append(path)


def _timm_keys(content: dict[str, Any]) -> dict[str, Any]:
    """transformers calls the section data_config, and timm's early files have no section."""
    for section in (content.get("pretrained_cfg"), content.get("data_config"), content):
        keys = parsing.given(section)
        if {"input_size", "mean"} <= set(keys):
            return keys
    return {}
