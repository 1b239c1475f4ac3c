"""Run a program unchanged, and keep a sample of what it feeds each ONNX Runtime session."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from itertools import accumulate, chain, count
from pathlib import Path
from typing import NamedTuple

from quantcli.data.recordings import MODEL_DIGEST
from quantcli.errors import InputError
from quantcli.folders import atomic_folder, check_folder
from quantcli.pipeline.recording import hook
from quantcli.temporary import TemporaryFolder

_MOST_BYTES = 10**9  # a model
_KILLED = 128  # plus the signal's number, as a shell reports it


class Recorded(NamedTuple):
    status: int  # the program's
    batches: dict[Path, int]  # by the folder of each model


def record(command: Sequence[str], output: Path, most: int, seed: int) -> Recorded:
    """Write `output`/<model's stem>/NNNN.npz. If no model ran, nothing is written."""
    check_folder(output)
    output.resolve().parent.mkdir(parents=True, exist_ok=True)
    staging = TemporaryFolder(output.resolve().parent, ".quantcli-")
    try:
        shutil.copy(hook.__file__, staging.path / "sitecustomize.py")
        settings = {"seed": seed, "most": most, "bytes": _MOST_BYTES}
        (staging.path / hook.SETTINGS).write_text(json.dumps(settings))
        status = _run(command, staging.path)
        batches: dict[Path, int] = {}
        samples = {folder.parent for folder in staging.path.glob("samples/*/*/*.npz")}
        if samples:
            with atomic_folder(output) as draft:
                for sample in sorted(samples):
                    name = _unused_name(draft, sample.name)
                    batches[output / name] = _merge(sample, draft / name, most)
        return Recorded(status, batches)
    finally:
        staging.remove()


def _unused_name(folder: Path, stem: str) -> str:
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if not (folder / name).exists())


def _run(command: Sequence[str], hook_folder: Path) -> int:
    path = os.pathsep.join(filter(None, [str(hook_folder), os.environ.get("PYTHONPATH")]))
    try:
        program = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, close_fds=False)
    except OSError as error:
        raise InputError(
            f"{command[0]}: cannot be run ({error.strerror}). Give a command after --, such as "
            "`-- python app.py`."
        ) from error
    # The program decides when to stop, and what it fed until then is kept. A terminal sends
    # Ctrl-C to it as well, so only SIGTERM is passed on.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: program.terminate()),
    }
    try:
        status = program.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else _KILLED - status


def _merge(sample: Path, folder: Path, most: int) -> int:
    """Of every process's feeds, those of the lowest rank, numbered in the order of their runs."""
    by_rank = {file.name.partition("-")[0]: file for file in sorted(sample.glob("*.npz"))}
    files = list(by_rank.values())[:most]
    fitting = sum(size <= _MOST_BYTES for size in accumulate(f.stat().st_size for f in files))
    files = sorted(files[: max(fitting, 1)], key=lambda file: int(file.name.split("-")[1]))
    folder.mkdir()
    (folder / MODEL_DIGEST).write_text(sample.parent.name)
    for number, file in enumerate(files):
        file.rename(folder / f"{number:04}.npz")
    return len(files)
