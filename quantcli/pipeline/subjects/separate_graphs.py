"""Any other folder of graphs, such as a diffusion pipeline. Each graph is a subject by itself.

No loop here knows how they feed each other, so their data is a recording of the user's program.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from quantcli.config import Config
from quantcli.data.conform import listed
from quantcli.data.sources import named_paths
from quantcli.errors import InputError
from quantcli.graph.load import load_model
from quantcli.pipeline.folder_files import users_files
from quantcli.pipeline.subjects.data_paths import DataPaths, recording_of
from quantcli.pipeline.subjects.layout import RECORD_INSTEAD
from quantcli.pipeline.subjects.one_graph import OneGraph
from quantcli.pipeline.subjects.subject import Subject, share_of_gates

# What exporters add to a graph's name for a copy in another precision, or an optimized one.
_VARIANT = re.compile(
    r"[._-](b?fp?16|q?u?int[48]|q[48](f16)?|bnb4|quant(ized)?|optimized|O[1-4])([._-].*)?$"
)
_MERGED = "decoder_model_merged"
_IN_MERGED = ("decoder_model", "decoder_with_past_model")


def find(root: Path, config: Config, data: DataPaths) -> list[Subject]:
    paths = list(_graphs(root))
    names = _names(root, paths)
    if paths and data.needs_a_loop:
        for given in data.given:
            named_paths(given)  # a path that is not there is the likelier slip
        raise InputError(
            f"{root}: holds {listed(names)}, and quantcli cannot tell how they feed each other. "
            f"{RECORD_INSTEAD}"
        )
    sources = list(map(load_model, paths))
    unrecorded = [source for source in sources if not recording_of(source, data.given)]
    if sources and data.given and unrecorded == sources:
        raise InputError(
            f"{listed(data.given)}: holds no run of any graph in {root}. Record a program that "
            "loads that folder."
        )
    total = sum(source.bytes for source in sources)
    subjects: list[Subject] = []
    for source, name in zip(sources, names, strict=True):
        own = share_of_gates(config, source.bytes / total)
        if data.given and source in unrecorded:
            own = _needing_no_data(own)
        subjects.append(OneGraph(root, (source,), own, name=name))
    return subjects


def _graphs(root: Path) -> Iterator[Path]:
    """Without those that are another form of one that is there."""
    files = [file for file in users_files(root) if file.suffix == ".onnx"]
    for file in files:
        plain = file.with_stem(_VARIANT.sub("", file.stem) or file.stem)
        is_variant = plain != file and plain in files
        is_merged = plain.stem in _IN_MERGED and file.with_stem(_MERGED) in files
        if not (is_variant or is_merged):
            yield file


def _names(root: Path, paths: Sequence[Path]) -> list[str]:
    """Their paths from the root, or from an onnx/ that holds them all."""
    in_onnx = all(path.is_relative_to(root / "onnx") for path in paths)
    home = root / "onnx" if in_onnx else root
    return [path.relative_to(home).as_posix() for path in paths]


def _needing_no_data(config: Config) -> Config:
    """For a graph that the recorded program never ran."""
    if config.effective_mode != "static" or config.calibration or config.weights == "fp8":
        return config
    return replace(config, mode="weights")
