"""The kinds of thing that are quantized. A new kind is one file here, and one line in `KINDS`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from quantcli.config import Config
from quantcli.data.polarity import learn_padding
from quantcli.errors import InputError
from quantcli.files import PathLike, is_folder, listing
from quantcli.pipeline.shapes import with_shapes_of
from quantcli.pipeline.subjects import one_graph, separate_graphs
from quantcli.pipeline.subjects.data_paths import DataPaths
from quantcli.pipeline.subjects.generation.find import find as find_generating_export
from quantcli.pipeline.subjects.stream import with_state
from quantcli.pipeline.subjects.subject import Subject

# From a file or folder, the settings and the data: its subjects, or none if it is of another kind.
Find: TypeAlias = Callable[[Path, Config, DataPaths], list[Subject]]

# The first that finds any wins.
KINDS: tuple[Find, ...] = (
    find_generating_export,
    one_graph.find,
    separate_graphs.find,
)
_NO_DATA = DataPaths()


def open_subjects(model: PathLike, config: Config, data: DataPaths = _NO_DATA) -> list[Subject]:
    """Several only for a folder whose graphs are not run together."""
    return [_studied(subject, data) for subject in _found(Path(model), config, data)]


def open_alike(models: Sequence[PathLike], config: Config, data: DataPaths) -> list[list[Subject]]:
    """Each model's subjects. Those of the first get the sizes that any other fixes."""
    first = _found(Path(models[0]), config, data)
    # A recording knows only the first model's files.
    layout_only = DataPaths(needs_a_loop=data.needs_a_loop)
    others = [_found(Path(model), config, layout_only) for model in models[1:]]
    for other in others:
        _require_alike(first, other)
        first = [_with_shapes_of(ours, theirs) for ours, theirs in zip(first, other, strict=True)]
    return [[_studied(subject, data) for subject in first], *others]


def _studied(subject: Subject, data: DataPaths) -> Subject:
    """With what only running its graphs shows: their masks' meaning, and their state."""
    for graph in subject.graphs:
        learn_padding(graph.model)
    return with_state(subject, data)


def _found(root: Path, config: Config, data: DataPaths) -> list[Subject]:
    if is_folder(root):
        listing(root)  # refuses one that cannot be read, before any kind looks inside
    for find in KINDS:
        if subjects := find(root, config, data):
            return subjects
    raise InputError(
        f"{root}: is a folder with no .onnx file. Export the model with `optimum-cli export "
        "onnx --model NAME FOLDER`, or give the .onnx file itself."
    )


def _require_alike(first: Sequence[Subject], other: Sequence[Subject]) -> None:
    if list(map(type, first)) != list(map(type, other)):
        raise InputError(
            f"{other[0].root}: is not the same kind of model as {first[0].root}. Give whole "
            "folders of the same layout, or one .onnx file of each."
        )
    for ours, theirs in zip(first, other, strict=True):
        if ours.interface() != theirs.interface():
            raise InputError(
                f"{theirs.root}: takes {', '.join(theirs.interface())}, but {ours.root} takes "
                f"{', '.join(ours.interface())}. Give models with the same inputs."
            )


def _with_shapes_of(subject: Subject, other: Subject) -> Subject:
    """Only the first graph takes the samples."""
    first = with_shapes_of(subject.sources[0], other.sources[0])
    return subject.with_sources([first, *subject.sources[1:]])
