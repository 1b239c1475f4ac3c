"""In a folder from `quantcli record`, find the batches of one model."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from quantcli.errors import InputError
from quantcli.folders import file_digest

if TYPE_CHECKING:  # `quantcli record` needs neither NumPy nor ONNX
    from quantcli.data.reading import Reading

MODEL_DIGEST = ".model"  # in each model's folder


def own_recording(source: str, reading: "Reading") -> str:
    """By the model's file; for a changed model, by its inputs' names and then by its own."""
    root = Path(os.path.expanduser(source))  # noqa: PTH111
    folders = []
    with suppress(OSError):
        folders = sorted(marker.parent for marker in root.glob(f"*/{MODEL_DIGEST}"))
    if not folders:
        return source
    model, inputs = reading.model_path, {f"{port.name}.npy" for port in reading.ports}
    digest = file_digest(model) if model and model.is_file() else None
    fitting = [folder for folder in folders if inputs <= _members(folder)]
    same = [f for f in fitting if (f / MODEL_DIGEST).read_text(errors="replace") == digest]
    fitting = same or fitting
    named = [folder for folder in fitting if model and folder.name == model.name.split(".")[0]]
    # Where two models shared a name, the one that kept it need not be this one.
    if len(named) == 1 and (same or not (root / f"{named[0].name}-2").exists()):
        fitting = named
    if len(fitting) == 1:
        reading.notes.append(f"Of the recordings in {source}, {fitting[0].name} suits the model.")
        return str(fitting[0])
    names = ", ".join(folder.name for folder in fitting or folders)
    if fitting:
        raise InputError(f"{source}: {names} all suit the model. Give one of those folders.")
    raise InputError(
        f"{source}: none of its recordings ({names}) has this model's inputs. Record a program "
        "that runs this model."
    )


def _members(folder: Path) -> set[str]:
    for file in sorted(folder.glob("*.npz")):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return set(archive.namelist())
    return set()
