import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from quantcli.cli import main
from tests.evaluation.networks import SAMPLES, classifier


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A user's folder, with `quantcli` on the path, two models and twelve batches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "QUANTCLI_DEBUG", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    classifier("model.onnx")
    classifier("noisy.onnx", noisy="w2")
    Path("calib").mkdir()
    for index, batch in enumerate(np.split(SAMPLES, 12)):
        np.savez(f"calib/{index:02}.npz", x=batch)
    return tmp_path


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process, which saves importing ONNX Runtime each time."""

    def run(line):
        return Outcome(main(shlex.split(line)), *capfd.readouterr())

    return run
