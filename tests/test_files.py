"""Outputs of odd kinds and names, scratch space, and what killed runs leave."""

import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest

import quantcli
from quantcli import Config, InputError
from quantcli.errors import ScratchError
from quantcli.files import atomic_write, check_outputs, fitted_name
from quantcli.graph.load import load_model
from quantcli.graph.save import save_model
from quantcli.graph.storage import Scratch, scratch_folder
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.temporary import TemporaryFolder
from tests.calibration.network import BATCHES, MODEL

NOT_UTF8 = os.fsdecode(b"caf\xe9")


def write(path, content=b"new"):
    with atomic_write(path) as file:
        file.write(content)


@pytest.mark.parametrize("name", ["pipe", "link"])
@pytest.mark.parametrize("attempt", [write, lambda path: check_outputs([path], [])])
def test_a_pipe_is_refused_and_kept(tmp_path, name, attempt):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(InputError, match="device, pipe or socket"):
        attempt(tmp_path / name)
    assert stat.S_ISFIFO((tmp_path / name).stat().st_mode)


def test_a_device_is_refused_and_kept(tmp_path):
    try:
        os.mknod(tmp_path / "device", stat.S_IFCHR, os.makedev(0, 0))  # no driver has this number
    except PermissionError:
        pytest.skip("making a device node needs root")
    with pytest.raises(InputError, match="device, pipe or socket"):
        write(tmp_path / "device")
    assert (tmp_path / "device").is_char_device()


@pytest.mark.parametrize("exists", [True, False])
def test_a_symlink_stays_and_its_target_is_written(tmp_path, exists):
    target, link = tmp_path / "store" / "v1", tmp_path / "latest"
    link.symlink_to("store/v1")
    if exists:
        write(target, b"old")
    check_outputs([link], [])
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_a_symlink_to_itself_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="symbolic links"):
        check_outputs([tmp_path / "loop"], [])


@pytest.mark.parametrize("name", ["x" * 256, f"new/{'é' * 128}/out"], ids=["file", "folder"])
def test_a_name_that_is_too_long_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="too long"):
        check_outputs([tmp_path / name], [])


def test_names_made_from_long_ones_fit_and_differ():
    assert fitted_name("x" * 250, ".json") == "x" * 250 + ".json"
    names = {fitted_name("é" * 125 + last, ".json") for last in "ab"}
    assert len(names) == 2
    assert all(len(name.encode()) <= 255 and name.endswith(".json") for name in names)


def test_a_long_name_leaves_room_for_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("quantcli.calibration.checkpoint._FEWEST_SECONDS_APART", 0)
    output, report = tmp_path / ("x" * 250 + ".qcal"), tmp_path / "r.json"
    quantcli.calibrate(MODEL, BATCHES, output, Config(report=[str(report)]))
    assert set(tmp_path.iterdir()) == {output, report}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("stem", ["x" * 250, NOT_UTF8], ids=["long", "latin-1"])
def test_a_model_is_written_under_any_name(tmp_path, monkeypatch, stem, external):
    if external:
        monkeypatch.setattr("quantcli.graph.save.MAX_INLINE_BYTES", 1000)
    output = tmp_path / f"{stem}.onnx"
    save_model(load_model(MODEL).model, output)  # its data file must go when it is replaced
    config = Config(mode="dynamic", report=[str(tmp_path / "r.html")])
    assert quantcli.quantize(MODEL, None, output, config)["passed"]
    assert len(list(tmp_path.iterdir())) == 1 + len(load_model(output).files)
    assert quantcli.load(output).run(None, BATCHES[0])[0].shape == (1, 5)


def test_external_data_lies_beside_a_symlinks_target(tmp_path, monkeypatch):
    monkeypatch.setattr("quantcli.graph.save.MAX_INLINE_BYTES", 1000)
    (tmp_path / "latest.onnx").symlink_to("store/v1.onnx")
    save_model(load_model(MODEL).model, tmp_path / "latest.onnx")
    onnx.checker.check_model(tmp_path / "store" / "v1.onnx")


@contextmanager
def files_of_at_most(size):
    """As on a full disk, a write fails part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_room_for_scratch_files_is_not_blamed_on_the_model():
    model = load_model(MODEL).model
    with pytest.raises(ScratchError, match="TMPDIR"), files_of_at_most(100):
        OnnxRuntime("model").kernels(Path(MODEL))
    with pytest.raises(ScratchError, match="TMPDIR"), files_of_at_most(100):
        load_model(MODEL)
    with pytest.raises(ScratchError, match="TMPDIR"), files_of_at_most(100), scratch_folder() as to:
        save_model(model, to / "out.onnx")


@pytest.mark.parametrize("name", ["gone", NOT_UTF8], ids=["gone", "latin-1"])
def test_a_tmpdir_that_cannot_be_used(tmp_path, monkeypatch, name):
    (tmp_path / NOT_UTF8).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with pytest.raises(ScratchError, match="TMPDIR"):
        Scratch()


@contextmanager
def another_run(folder):
    """A process with a scratch folder and a half-written output. It is killed after the block."""
    code = (
        "import pathlib, sys; from quantcli import files, temporary\n"
        "here = pathlib.Path(sys.argv[1]); held = temporary.TemporaryFolder(here, 'quantcli-')\n"
        "with files.atomic_write(here / 'theirs'): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as process:
        process.stdout.readline()
        yield
        process.kill()


def left_after_a_run(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(folder))
        Scratch().remove()
    write(folder / "ours")
    return set(folder.iterdir()) - {folder / "ours"}


def test_a_killed_runs_folders_are_cleared_and_a_live_runs_are_not(tmp_path):
    with another_run(tmp_path):
        own = TemporaryFolder(tmp_path, "quantcli-")
        assert len(left_after_a_run(tmp_path)) == 3
    assert left_after_a_run(tmp_path) == {own.path}


def test_folders_that_only_look_abandoned_are_left(tmp_path, monkeypatch):
    with another_run(tmp_path):
        (dead,) = tmp_path.glob("quantcli-*")
    (tmp_path / "quantcli-checkout").mkdir()
    shutil.copytree(dead, tmp_path / "quantcli-copy")
    everything = set(tmp_path.iterdir())
    for stranger in [("os.geteuid", lambda: -1), ("platform.node", lambda: "another-host")]:
        with monkeypatch.context() as patch:
            patch.setattr(*stranger)
            assert left_after_a_run(tmp_path) == everything
    left = {folder.name for folder in left_after_a_run(tmp_path)}
    assert left == {"quantcli-checkout", "quantcli-copy"}
