"""Stop each command at random moments, by each signal and by a full disk.

STOP_TRIALS=20 tries many more moments than the default.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.graphs import batches, build

TRIALS = int(os.environ.get("STOP_TRIALS", "1"))
STOPS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL", "full disk"]
MODEL = build(
    "(float[n,32] x) => (float[n,8] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v) }",
    w=(32, 32),
    v=(32, 8),
)
APP = """import numpy as np, onnxruntime as ort
session = ort.InferenceSession("model.onnx")
for n in range(1, 5):
    session.run(None, {"x": np.ones((n * n, 32), "float32")})
"""
FLAGS = "model.onnx --data data --threads 1 --resume --report out.json"
COMMANDS = {
    "quantize": f"quantize {FLAGS} --placement all -o out",
    "calibrate": f"calibrate {FLAGS} -o out",
    "record": f"record -o out -- {sys.executable} app.py",
}


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-m", "tests.cli.stopping"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        yield process


class Project:
    def __init__(self, root, server, command):
        self.folder = root / "project"
        self.scratch = root / "scratch"
        self._server = server
        self._arguments = COMMANDS[command].split()
        shutil.rmtree(root, ignore_errors=True)
        self.scratch.mkdir(parents=True)
        (self.folder / "data").mkdir(parents=True)
        onnx.save(MODEL, self.folder / "model.onnx")
        (self.folder / "app.py").write_text(APP)
        for number, batch in enumerate(batches(MODEL, 8)):
            np.savez(self.folder / f"data/{number}.npz", **batch)
        self._inputs = self._files()

    def run(self, stop=None, moment=None, room=None):
        places = {"folder": str(self.folder), "scratch": str(self.scratch)}
        job = {"arguments": self._arguments, "stop": stop, "moment": moment, "room": room}
        print(json.dumps(job | places), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())

    def written(self):
        """Every file in sight that is not an input. The inputs must be as they were."""
        files = self._files()
        assert {name: files.pop(name, None) for name in self._inputs} == self._inputs
        return {name: content for name, content in files.items() if not name.startswith(".")}

    def leftovers(self):
        folders = [*self.folder.glob(".*"), *self.scratch.glob("quantcli*")]
        return [path for folder in folders for path in (folder, *folder.rglob("*"))]

    def _files(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}


def results(files):
    """Reports hold times, and a checkpoint is only a means."""
    return {name: files[name] for name in files if not name.endswith((".json", ".checkpoint"))}


def assert_whole(files, unbroken):
    for name, content in files.items():
        if name.endswith(".json"):
            assert json.loads(content)
        elif name.endswith(".npz"):  # a stopped program has fed only some
            assert content in unbroken.values()
        elif not name.endswith(".checkpoint"):
            assert content in (unbroken.get(name), unbroken.get(f"out/model/{Path(name).name}"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_stop_loses_nothing_and_the_next_run_gives_the_same_bytes(server, tmp_path, command):
    project = Project(tmp_path / "run", server, command)
    status, said = project.run()
    assert status == 0, said
    unbroken = results(project.written())
    operations = int(said.split()[-1])
    rng = random.Random(command)
    stopped = 0
    for stop in STOPS * TRIALS:
        project = Project(tmp_path / "run", server, command)
        moment = rng.randint(1, operations)
        status, said = project.run(stop, moment, room=rng.choice([0, 100, 1000, 3000]))
        print(stop, "at", moment, "of", operations, "gave", status, said)
        stopped += status != 0
        if stop == "full disk":
            assert status in (0, 2)
        else:
            number = getattr(signal, stop)
            assert status in (0, 130, 128 + number, -number)
        assert command == "record" or "Traceback" not in said
        assert_whole(project.written(), unbroken)
        if status == 0 and stop != "full disk":  # it came too late, or while `record` was saving
            assert results(project.written()) == unbroken
        if stop != "SIGKILL":
            assert not project.leftovers()

        status, said = project.run()
        assert status == 0, said
        files = project.written()
        assert {name: files.get(name) for name in unbroken} == unbroken
        assert "out.checkpoint" not in files
        assert not [path for path in project.leftovers() if path.is_file() and path.stat().st_size]
    assert stopped
