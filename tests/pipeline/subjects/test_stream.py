"""A model with state is judged over whole sequences, each model on its own state."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import quantcli
from quantcli import Config
from tests.graphs import build, weight

TEXT = """(float[1,16] x, float[1,16] state) => (float[1,16] y, float[1,16] next) {
    kept = Mul(state, decay)
    heard = MatMul(x, w)
    next = Add(kept, heard)
    y = MatMul(next, u) }"""
W = weight(16, 16, seed=1)
U = weight(16, 16, seed=2)
SEQUENCES, FRAMES = 40, 60
PROGRAM = """
import numpy as np, onnxruntime as ort
session = ort.InferenceSession("model.onnx")
for clip in np.load("clips.npy"):
    state = np.zeros((1, 16), "f")
    for x in clip:
        _, state = session.run(None, {"x": x, "state": state})
"""
CLIPS = np.random.default_rng(0).normal(size=(SEQUENCES, FRAMES, 1, 16)).astype("f")


def integrator(decay):
    return build(TEXT, w=W, u=U, decay=np.full((1, 16), decay, "f"))


def answers(decay):
    state, outputs = 0, []
    for frame in range(FRAMES):
        state = state * decay + CLIPS[:, frame] @ W
        outputs.append(state @ U)
    return np.array(outputs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream")
    onnx.save(integrator(1.0), folder / "model.onnx")
    onnx.save(integrator(0.98), folder / "leaky.onnx")
    np.save(folder / "clips.npy", CLIPS)
    program = [sys.executable, "-c", PROGRAM]
    command = [sys.executable, "-m", "quantcli", "record", "-o", "feeds", "--", *program]
    subprocess.run(command, cwd=folder, check=True)
    return folder


def test_drift_that_no_single_frame_shows_is_found(folder):
    models = folder / "model.onnx", folder / "leaky.onnx"
    frames = quantcli.compare(*models, sorted((folder / "feeds/model").glob("*.npz")))
    assert frames["quality"]["sqnr"] > 30
    assert "'state' may be state" in " ".join(frames["data"]["notes"])

    whole = quantcli.compare(*models, folder / "feeds")
    wanted, error = answers(1.0), answers(0.98) - answers(1.0)
    sqnr = 10 * np.log10(np.square(wanted).sum() / np.square(error).sum())
    assert whole["quality"]["outputs"].keys() == {"y"}
    assert whole["quality"]["sqnr"] == pytest.approx(sqnr, abs=0.1)
    assert whole["verdict"] == "broken"
    assert whole["task"]["samples"] == SEQUENCES


def test_whole_sequences_are_set_aside(folder, tmp_path):
    config = Config(effort="fast", placement="all")
    report = quantcli.quantize(folder / "model.onnx", folder / "feeds", tmp_path / "q.onnx", config)
    data = report["data"]
    assert data["evaluation_source"] == "set-aside"
    assert data["calibration_batches"] + data["evaluation_batches"] == SEQUENCES
    assert report["quality"]["sqnr"] > 20
    assert report["speed"]["ms"] > 0
