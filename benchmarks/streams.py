"""Plays clips to a model with state: python -m benchmarks.streams WORKLOAD_FOLDER CLIPS_FOLDER

A clip is an .npz file with the feeds of its frames stacked, less the state. The command is the
program that `quantcli record` listens to.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np

from benchmarks.arrays import Array, Batch
from benchmarks.runtimes import Run, ort_one_thread


class State(TypedDict):
    """An input that starts as zeros, and then takes an output of the frame before."""

    output: int
    shape: list[int]


def state_of(workload: Path) -> dict[str, State]:
    """By input name. It is empty unless the workload is a stream."""
    return json.loads((workload / "truth.json").read_text()).get("state", {})


def play(run: Run, clip: Batch, state: Mapping[str, State]) -> list[Array]:
    """Each output with its frames stacked, from a model that runs on its own state."""
    carried = {name: np.zeros(port["shape"], np.float32) for name, port in state.items()}
    results = []
    for frame in zip(*clip.values(), strict=True):
        feed = {name: np.asarray(value) for name, value in zip(clip, frame, strict=True)}
        outputs = run(feed | carried)
        carried = {name: outputs[port["output"]] for name, port in state.items()}
        results.append(outputs)
    return [np.stack(frames) for frames in zip(*results, strict=True)]


def main(workload: Path, clips: Path) -> None:
    run = ort_one_thread(workload / "model.onnx")
    for file in sorted(clips.glob("*.npz")):
        play(run, dict(np.load(file)), state_of(workload))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
