"""In a folder from `quantcli record`, find the folder of one model."""

import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.folders import file_digest

if TYPE_CHECKING:  # `quantcli record` needs neither NumPy nor ONNX
    from quantcli.data.reading import Reading

# In each model's folder. They are hidden, so that a reader of batches passes over them.
MODEL_DIGEST = ".model"
SEQUENCES = ".sequences"
STREAM_INDEX = "index.json"  # in SEQUENCES


def model_folders(recording: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(marker.parent for marker in recording.glob(f"*/{MODEL_DIGEST}"))
    return []


def recorded_folder(
    source: PathLike, model_path: Path | None, inputs: Iterable[str]
) -> Path | None:
    """The model's folder in a recording, which `source` may be itself. None for other data.

    It is found by the model's file; for a changed model, by its inputs' names and then its own.
    """
    root = Path(os.path.expanduser(source))  # noqa: PTH111
    folders = model_folders(root)
    if not folders:
        return root if os.path.isfile(root / MODEL_DIGEST) else None  # noqa: PTH113
    members = {f"{name}.npy" for name in inputs}
    fitting = [folder for folder in folders if members <= _members(folder)]
    if not fitting:
        raise InputError(
            f"{source}: none of its recordings ({_names(folders)}) has this model's inputs. "
            "Record a program that runs this model."
        )
    if model_path:
        fitting = _likeliest(fitting, model_path)
    if len(fitting) > 1:
        raise InputError(
            f"{source}: {_names(fitting)} all suit the model. Give one of those folders."
        )
    return fitting[0]


def own_recording(source: str, reading: "Reading") -> str:
    """`source`, or the model's folder in it if it is a recording."""
    folder = recorded_folder(source, reading.model_path, (port.name for port in reading.ports))
    if folder is None or folder == Path(os.path.expanduser(source)):  # noqa: PTH111
        return source
    reading.notes.append(f"Of the recordings in {source}, {folder.name} suits the model.")
    return str(folder)


def _likeliest(folders: list[Path], model_path: Path) -> list[Path]:
    digest = file_digest(model_path) if model_path.is_file() else None
    same_file = [
        folder
        for folder in folders
        if (folder / MODEL_DIGEST).read_text(errors="replace") == digest
    ]
    stem = model_path.name.split(".")[0]
    same_name = [folder for folder in same_file or folders if folder.name == stem]
    if same_file:
        return same_name or same_file
    # Where two models shared a name, the one that kept it need not be this one.
    if same_name and not same_name[0].with_name(f"{stem}-2").exists():
        return same_name
    return folders


def _members(folder: Path) -> set[str]:
    for file in sorted(folder.glob("*.npz")):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return set(archive.namelist())
    return set()


def _names(folders: Iterable[Path]) -> str:
    return ", ".join(folder.name for folder in folders)
