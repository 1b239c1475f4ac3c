"""What can be told of a run's data before it is read, to choose the kind of subject by."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from quantcli.config import Config
from quantcli.data.recordings import MODEL_DIGEST, model_folders
from quantcli.data.stream import Data
from quantcli.folders import file_digest
from quantcli.graph.load import Source


class DataPaths(NamedTuple):
    given: Sequence[str] = ()  # of the data to calibrate on, or the only data
    judged: Sequence[str] = ()  # of the data that a verdict rests on, if there is to be one
    needs_a_loop: bool = False  # there are samples, and they are no recording of each graph's feeds


def data_paths(
    config: Config, data: Data | None, eval_data: Data | None = None, *, judges: bool = False
) -> DataPaths:
    given = config.data if data is None else paths_in(data)
    held_out = config.eval_data if eval_data is None else paths_in(eval_data)
    from_code = config.loader or (data is not None and not given)
    is_recorded = all(model_folders(Path(path).expanduser()) for path in (*given, *held_out))
    judged = held_out if held_out or eval_data is not None else given
    return DataPaths(given, judged if judges else (), bool(from_code) or not is_recorded)


def paths_in(data: Data) -> list[str]:
    """Empty for batches, and for an iterator, which a look would use up."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(items, list | tuple):
        return []
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]


def recording_of(source: Source, recordings: Iterable[str]) -> list[Path]:
    """The folders that hold the runs of this very file."""
    folders = [x for path in recordings for x in model_folders(Path(path).expanduser())]
    digest = file_digest(source.path) if folders else None
    return [x for x in folders if (x / MODEL_DIGEST).read_text(errors="replace") == digest]
