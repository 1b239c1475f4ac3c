"""Find an export's graphs and the files that go with them."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir

from quantcli.config import Config
from quantcli.data.conform import listed
from quantcli.data.reading import Reading
from quantcli.data.texts.windows import continues_text
from quantcli.errors import InputError, first_line
from quantcli.files import PathLike, read_text
from quantcli.graph.branches import join_branches, take_branch
from quantcli.graph.load import Source, load_model
from quantcli.graph.save import save_model
from quantcli.report_types import ModelInfo

_ENCODER = "encoder_model.onnx"
_DECODERS = (  # in Optimum's order of preference
    ("decoder_model_merged.onnx",),
    ("decoder_model.onnx", "decoder_with_past_model.onnx"),
    ("decoder_model.onnx",),
)
_NOT_COPIED = re.compile(
    r"\.(onnx([._].*)?|ort|data|safetensors(\.index\.json)?|bin(\.index\.json)?|pth?|ckpt|h5|ot"
    r"|msgpack|gguf|tflite|qcal|np[yz]|report\.(json|html))$"
)
RECORD_INSTEAD = (
    "Keep each graph's real inputs with `quantcli record -o feeds -- python app.py`, and quantize "
    "the .onnx files one by one with --data feeds."
)


@dataclass(frozen=True)
class Export:
    """An encoder and a decoder, or a decoder alone."""

    folder: Path
    encoder: Source | None
    decoders: tuple[Source, ...]  # one, or one for the first step and one for cached steps

    @property
    def sources(self) -> list[Source]:
        return [*filter(None, [self.encoder]), *self.decoders]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for source in self.sources for file in source.files))

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(path=str(self.folder), bytes=sum(f.stat().st_size for f in self.files))

    @cached_property
    def decoder(self) -> Source:
        """As one graph, however it is stored."""
        first, *cached = self.decoders
        if not cached:
            return first
        return Source(first.path, join_branches(first, *cached), first.files)

    @property
    def graphs(self) -> list[Source]:
        """Those that are calibrated and quantized, in the order in which they run."""
        return [*filter(None, [self.encoder]), self.decoder]

    def at(self, folder: Path) -> "Export":
        """The graphs of the same names in another folder."""

        def load(source: Source) -> Source:
            return load_model(folder / source.path.relative_to(self.folder))

        return Export(folder, self.encoder and load(self.encoder), tuple(map(load, self.decoders)))

    def save(self, graph: Source, model: ir.Model, folder: Path) -> None:
        """Write a changed copy of one of `graphs`, in the files and layout that it came in."""
        parted = graph is self.decoder and len(self.decoders) > 1
        for index, source in enumerate(self.decoders if parted else [graph]):
            part = take_branch(model, source.model, cached=bool(index)) if parted else model
            save_model(part, folder / source.path.relative_to(self.folder))

    def beside(self, name: str) -> Path | None:
        places = self.decoders[0].path.with_name(name), self.folder / name
        return next((place for place in places if place.is_file()), None)

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file's content; empty if there is no such file."""
        path = self.beside(name)
        try:
            return {**json.loads(read_text(path))} if path else {}
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{path}: is not a JSON object ({first_line(error)}). Copy the one that came with "
                "the model."
            ) from error


def is_folder(path: PathLike) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)


def open_export(folder: PathLike, config: Config) -> Export | Path:
    """A file gives itself, and a folder whose one model does not generate gives that model."""
    folder = Path(folder)
    if not is_folder(folder):
        return folder
    encoder, rest = _find_graphs(folder)
    generates = config.task in ("auto", "generation")
    if not (encoder or rest[1:] or generates):
        return rest[0]
    if not generates:
        raise InputError(
            f"--task {config.task}: {folder} holds several graphs, which are judged by what they "
            "generate. Leave --task out, or give one .onnx file."
        )
    export = Export(folder, load_model(encoder) if encoder else None, tuple(map(load_model, rest)))
    model = export.decoders[0].model
    if encoder or rest[1:] or config.task == "generation":
        return export
    return export if continues_text(Reading(model, [], config, rest[0])) else rest[0]


def open_alike(models: Sequence[PathLike], config: Config) -> tuple[list[Path], list[Export]]:
    """Single models or exports; one of the lists is empty."""
    opened = [open_export(model, config) for model in models]
    files = [path for path in opened if isinstance(path, Path)]
    exports = [export for export in opened if isinstance(export, Export)]
    if files and exports:
        raise InputError(
            f"{exports[0].folder}: is an export that generates, and {files[0]} is a single graph. "
            "Give whole folders, or one .onnx file of each."
        )
    return files, exports


def copy_companions(folder: Path, graph: Path, draft: Path, left_out: list[Path]) -> None:
    """Configs, the tokenizer and the like: all but weights. Of subfolders, only configs."""
    files = {*folder.iterdir(), *graph.parent.iterdir(), *folder.glob("*/config.json")}
    unwanted = {file.resolve() for file in left_out}
    for file in files:
        name = file.relative_to(folder)
        hidden = any(part.startswith(".") for part in name.parts)
        is_model = _NOT_COPIED.search(file.name) or file.resolve() in unwanted
        # A config beside graphs of its own belongs to another export, such as an earlier output.
        is_foreign = file.parent not in (folder, graph.parent) and any(file.parent.glob("*.onnx"))
        if file.is_file() and not (hidden or is_model or is_foreign):
            (draft / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, draft / name)


def _find_graphs(folder: Path) -> tuple[Path | None, list[Path]]:
    """The encoder, if any, and the decoder's files or the only model."""
    home = folder if any(folder.glob("*.onnx")) else folder / "onnx"
    names = sorted(file.name for file in home.glob("*.onnx") if not file.name.startswith("."))
    encoder = home / _ENCODER if _ENCODER in names else None
    for wanted in (*_DECODERS, *[("model.onnx",)] * (encoder is None)):
        if set(wanted) <= set(names):
            return encoder, [home / name for name in wanted]
    if len(names) == 1:
        return None, [home / names[0]]
    if found := names or [str(f.relative_to(folder)) for f in sorted(folder.glob("*/*.onnx"))]:
        raise InputError(
            f"{folder}: holds {listed(found)}, which are not one model, a decoder, or an encoder "
            f"and a decoder as Optimum names them. {RECORD_INSTEAD}"
        )
    raise InputError(
        f"{folder}: is a folder with no .onnx file. Export the model with `optimum-cli export "
        "onnx --model NAME FOLDER`, or give the .onnx file itself."
    )
