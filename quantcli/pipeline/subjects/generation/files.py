"""Tell a generating export's graphs apart: by its genai_config.json, or by Optimum's names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from quantcli.data.companions import Companions
from quantcli.errors import InputError
from quantcli.pipeline.subjects.layout import graphs_at_top, only_graph

_DECODERS = (  # in Optimum's order of preference
    ("decoder_model_merged",),
    ("decoder_model", "decoder_with_past_model"),
    ("decoder_model",),
)
_OTHER_SENSES = ("vision_encoder", "audio_encoder")
_DECODER_NAME = re.compile(r"decoder_model(?:_merged)?(.*)\.onnx")
_FLOAT_ENDINGS = ("", "_fp16")


class ExportFiles(NamedTuple):
    decoders: Sequence[Path]  # one file, or those of the first and of the cached steps
    encoder: Path | None = None
    embedder: Path | None = None  # it turns token ids into the decoder's `inputs_embeds`
    unused: Sequence[Path] = ()  # its program loads them too, but text never reaches them


def export_files(folder: Path) -> ExportFiles | None:
    """None if nothing in the folder may be a decoder."""
    if found := _named_by_genai(folder) or _named_by_optimum(graphs_at_top(folder)):
        return found
    only = only_graph(folder)
    return ExportFiles([only]) if only else None


def _named_by_genai(folder: Path) -> ExportFiles | None:
    model = Companions([folder]).genai.model
    if model.decoder.filename is None or model.encoder.filename is not None:
        return None

    def existing(name: str) -> Path:
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
            raise InputError(
                f"{folder / 'genai_config.json'}: names the graph {name!r}, which is not in its "
                "folder. Put that file there, or correct the name."
            )
        return path

    embedder = model.embedding.filename
    return ExportFiles(
        [existing(model.decoder.filename)],
        embedder=existing(embedder) if embedder else None,
        unused=[existing(x.filename) for x in (model.vision, model.speech) if x.filename],
    )


def _named_by_optimum(graphs: Mapping[str, Path]) -> ExportFiles | None:
    for ending in _endings(graphs):
        suffix = f"{ending}.onnx"
        variant = {x.removesuffix(suffix): path for x, path in graphs.items() if x.endswith(suffix)}
        # A graph that was copied as it is has no suffix.
        known = {path.stem: path for path in graphs.values()} | variant
        for names in _DECODERS:
            if all(name in variant for name in names):
                return ExportFiles(
                    [variant[name] for name in names],
                    known.get("encoder_model"),
                    known.get("embed_tokens"),
                    [known[name] for name in _OTHER_SENSES if name in known],
                )
    return None


def _endings(graphs: Mapping[str, Path]) -> Iterator[str]:
    """Of the variants to try: those in float, or else the only one."""
    yield from _FLOAT_ENDINGS
    present = {match[1] for name in graphs if (match := _DECODER_NAME.fullmatch(name))}
    if len(present) == 1:
        yield present.pop()
