"""Run a program unchanged, and keep a sample of what it feeds each ONNX Runtime session."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from quantcli.errors import InputError, ScratchError
from quantcli.folders import atomic_folder, check_folder
from quantcli.pipeline.recording import hook
from quantcli.pipeline.recording.collect import Counts, Limits, collect, unused_name
from quantcli.pipeline.recording.signals import SignalRelay
from quantcli.temporary import TemporaryFolder

_MOST_BYTES = 10**9  # a model
_KILLED = 128  # plus the signal's number, as a shell reports it


class Recorded(NamedTuple):
    status: int  # the program's
    counts: dict[Path, Counts]  # by the folder of each model


def record(command: Sequence[str], output: Path, *, most: int, seed: int) -> Recorded:
    """Write `output`/<model's stem>/NNNN.npz. If no model ran, nothing is written."""
    check_folder(output, holds="a recording")
    limits = Limits(seed, most, _MOST_BYTES)
    with SignalRelay() as relay, _staging(output) as recording:
        with _hook_folder(recording, limits) as hook_folder:
            program = _start(command, hook_folder)
            relay.relay_to(program)
            status = program.wait()
        counts = _save(recording, output, limits)
    return Recorded(status if status >= 0 else _KILLED - status, counts)


@contextmanager
def _staging(output: Path) -> Iterator[Path]:
    """An empty folder on the output's disk."""
    parent = output.resolve().parent
    with ExitStack() as cleanup:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            folder = TemporaryFolder(parent, ".quantcli-")
            cleanup.callback(folder.remove)
            (folder.path / "running").mkdir()
        except OSError as error:
            raise InputError(
                f"{output}: cannot write ({error.strerror}). Free some space or choose another "
                "folder."
            ) from error
        yield folder.path / "running"


@contextmanager
def _hook_folder(recording: Path, limits: Limits) -> Iterator[Path]:
    """A folder for PYTHONPATH. The output's own path may hold the colon that parts its entries."""
    with ExitStack() as cleanup:
        try:
            parent = Path(tempfile.gettempdir())
            if os.pathsep in str(parent):
                raise InputError(
                    f"{parent}: PYTHONPATH cannot hold a folder with {os.pathsep!r} in its name. "
                    "Set TMPDIR to another."
                )
            folder = TemporaryFolder(parent, "quantcli-")
            cleanup.callback(folder.remove)
            package = folder.path / "quantcli_hook"
            package.mkdir()
            for file in Path(hook.__file__).parent.glob("*.py"):
                shutil.copyfile(file, package / file.name)
            (package / "sitecustomize.py").rename(folder.path / "sitecustomize.py")
            settings = {"folder": str(recording), "limits": limits._asdict()}
            (folder.path / "settings.json").write_text(json.dumps(settings))
        except OSError as error:
            raise ScratchError.at(tempfile.tempdir or "TMPDIR", error.strerror) from error
        yield folder.path


def _start(command: Sequence[str], hook_folder: Path) -> "subprocess.Popen[bytes]":
    path = os.pathsep.join(filter(None, [str(hook_folder), os.environ.get("PYTHONPATH")]))
    try:
        return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, close_fds=False)
    except OSError as error:
        raise InputError(
            f"{command[0]}: cannot be run ({error.strerror}). Give a command after --, such as "
            "`-- python app.py`."
        ) from error


def _save(recording: Path, output: Path, limits: Limits) -> dict[Path, Counts]:
    """The program may never run so again, so a failure leaves its feeds beside `output`."""
    if not recording.is_dir():
        raise InputError(
            f"{output}: the recording was deleted while the program ran. Choose a folder that the "
            "program does not clear."
        )
    try:
        # Out of reach of any process that the program has left behind.
        recording = recording.rename(recording.with_name("finished"))
        counts = collect(recording, limits)
        if counts:
            check_folder(output, holds="a recording")  # the program may have written there
            with atomic_folder(output) as draft:
                shutil.copytree(recording, draft, copy_function=_link, dirs_exist_ok=True)
    except (InputError, OSError) as error:
        beside = recording.parent.parent
        rescued = recording.rename(beside / unused_name(beside, output.resolve().name))
        cause = (
            f"{output}: cannot write ({error.strerror})." if isinstance(error, OSError) else error
        )
        raise InputError(f"{cause} The recording is kept in {rescued}.") from error
    return {output / name: count for name, count in counts.items()}


def _link(source: str, target: str) -> None:
    """A second name takes no room on a disk that the recording may have filled."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
