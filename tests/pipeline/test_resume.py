import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

from quantcli import InputError
from quantcli.calibration import checkpoint
from tests import graphs
from tests.calibration.network import BATCHES, MODEL, OTHER_MODEL, TEXT, WEIGHTS, calibrate
from tests.graphs import on_integers

KILLED_RUN = """
import os, signal, sys
from quantcli.calibration import checkpoint
from tests.calibration.network import BATCHES, calibrate

def batches():
    yield from BATCHES[:7]
    os.kill(os.getpid(), signal.SIGKILL)

checkpoint._FEWEST_SECONDS_APART = checkpoint._WORK_PER_SAVE = 0
calibrate(sys.argv[1], batches())
"""


@pytest.fixture
def output(tmp_path, monkeypatch):
    """A run that writes it saves a checkpoint after every batch."""
    monkeypatch.setattr(checkpoint, "_FEWEST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    return tmp_path / "s.qcal"


def interrupt(output, after, **settings):
    def batches():
        yield from BATCHES[:after]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate(output, batches(), **settings)
    assert not output.exists()
    return checkpoint.checkpoint_path(output)


def assert_resumes(output, **settings):
    (note,) = calibrate(output, resume=True, **settings)["data"]["notes"]
    assert note.startswith("Resumed after")
    assert not checkpoint.checkpoint_path(output).exists()
    unbroken = output.with_name("unbroken.qcal")
    calibrate(unbroken, **settings)
    assert output.read_bytes() == unbroken.read_bytes()


def test_a_killed_process_resumes_to_the_same_bytes(output, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, output], cwd=root).returncode == -9
    assert_resumes(output)


@pytest.mark.parametrize("settings", [{}, {"threads": 1}, {"shard": "2/2"}, {"memory_limit": 0.01}])
def test_a_run_may_be_stopped_again_and_again(output, settings):
    interrupt(output, 6, **settings)
    interrupt(output, 10, resume=True, **settings)
    assert_resumes(output, **settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": OTHER_MODEL}, "another model"),
        ({"data": [BATCHES[0], *BATCHES[2:]]}, "batch 1 is different"),
        ({"data": BATCHES[:2]}, "batch 2 is gone"),
        ({"shard": "1/2"}, "batch 1 is different"),
    ],
)
def test_a_change_is_noticed_and_the_checkpoint_kept(output, change, cause):
    interrupt(output, 8)
    with pytest.raises(InputError, match=cause):
        calibrate(output, resume=True, **change)
    assert_resumes(output)


def test_another_version_does_not_resume(output, monkeypatch):
    interrupt(output, 8)
    monkeypatch.setattr(checkpoint, "__version__", "later")
    with pytest.raises(InputError, match="another version"):
        calibrate(output, resume=True)


def test_another_runtime_or_opset_does_not_resume(output, monkeypatch):
    interrupt(output, 8)
    later = graphs.saved(graphs.build(TEXT, opset=18, **WEIGHTS))
    with pytest.raises(InputError, match="other settings"):
        calibrate(output, resume=True, model=later)
    with pytest.raises(InputError, match="other settings"):
        calibrate(output, resume=True, without=["folding"])
    monkeypatch.setattr(onnxruntime, "__version__", "later")
    with pytest.raises(InputError, match="of ONNX Runtime"):
        calibrate(output, resume=True)


def test_a_checkpoint_is_read_only_with_resume(output):
    saved = interrupt(output, 8)
    assert calibrate(output, BATCHES[1:])["tensors"]["y"]["batches"] == 9
    assert not saved.exists()


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_damaged_checkpoint_starts_anew(output, length):
    saved = interrupt(output, 8)
    saved.write_bytes(saved.read_bytes()[:length])
    report = calibrate(output, resume=True)
    assert "empty or damaged" in report["data"]["notes"][0]
    assert report["tensors"]["y"]["batches"] == 10 and not saved.exists()


def test_with_no_checkpoint_every_batch_runs(output):
    data = calibrate(output, resume=True)["data"]
    assert data["calibration_batches"] == 10
    assert "every batch was run" in data["notes"][0]


def test_a_checkpoint_cannot_pass_for_finished_statistics(output):
    with pytest.raises(InputError, match="checkpoint"):
        on_integers(MODEL, [], calibration=str(interrupt(output, 8)))
