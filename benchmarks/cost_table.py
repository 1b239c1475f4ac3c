"""Measure what `quantcli/planning/costs.py` predicts: python -m benchmarks.cost_table

Each row repeats one block in a chain. Its cost is the CPU time that a longer chain adds, on one
thread, so that the model's own inputs and outputs cancel out. The unit is one multiply-add of the
first row in float.
"""

import math
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx.numpy_helper import from_array

from quantcli.arrays import Batch
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config, Rule
from quantcli.data.split import numbered
from quantcli.graph.layers import find_layers
from quantcli.graph.load import load_model
from quantcli.graph.prepare import prepare
from quantcli.numerics.formats import FORMATS
from quantcli.planning.planner import Planner
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.recipe import Recipe

SHORT, LONG, ROUNDS = 2, 6, 25
RUNTIME = OnnxRuntime("a chain of blocks", threads=1)


@dataclass(frozen=True)
class Block:
    nodes: str  # from X to Y, with the weight W; a name in capitals is numbered for each copy
    shape: tuple[int, ...]
    weight: tuple[int, ...]
    formats: tuple[str, ...] = ("float32", "int8")


def convolution(channels: int, size: int, kernel: int, groups: int = 1, then: str = "") -> Block:
    """`then` makes Y from the convolution's result, H."""
    settings = f"<group = {groups}, pads = {[kernel // 2] * 4}>"
    nodes = f"H = Conv {settings} (X, W) {then or 'Y = Relu(H)'}"
    return Block(nodes, (1, channels, size, size), (channels, channels // groups, kernel, kernel))


def linear(rows: int, width: int) -> Block:
    formats = ("float32", "int8", "int8-dynamic", "int8-token")
    return Block("H = MatMul(X, W) Y = Neg(H)", (1, rows, width), (width, width), formats)


BLOCKS = {
    "3x3, 128 channels": convolution(128, 28, 3),
    "3x3, 24 channels": convolution(24, 56, 3),
    "1x1, 256 channels": convolution(256, 28, 1),
    "1x1, 32 channels": convolution(32, 56, 1),
    "1x1, 32 channels, a large map": convolution(32, 192, 1),
    "depthwise 3x3, 96 channels, a large map": convolution(96, 112, 3, 96),
    "depthwise 3x3, 32 channels": convolution(32, 56, 3, 32),
    "depthwise 3x3, 240 channels": convolution(240, 28, 3, 240),
    "depthwise 5x5, 240 channels": convolution(240, 28, 5, 240),
    "1x1 and a residual": convolution(32, 56, 1, then="Y = Add(H, X)"),
    "1x1 and SiLU": convolution(32, 56, 1, then="G = Sigmoid(H) Y = Mul(H, G)"),
    "1x1 and HardSwish": convolution(32, 56, 1, then="Y = HardSwish(H)"),
    "1x1 and a float operator": convolution(32, 56, 1, then="Y = Neg(H)"),
    "ConvTranspose and a pool": Block(
        "H = ConvTranspose <strides = [2, 2]> (X, W)"
        " Y = MaxPool <kernel_shape = [1, 1], strides = [2, 2]> (H)",
        (1, 64, 28, 28),
        (64, 64, 2, 2),
    ),
    "linear, 128 rows of 384": linear(128, 384),
    "linear, 128 rows of 1024": linear(128, 1024),
    "linear, 16 rows of 384": linear(16, 384),
    "LSTM, 50 steps of 256": Block(
        "H = LSTM <hidden_size = 256> (X, W, W) Y = Squeeze(H, one)",
        (50, 1, 256),
        (1, 1024, 256),
        ("float32", "int8-dynamic"),
    ),
}


def chain(block: Block, length: int) -> onnx.ModelProto:
    def copy(number: int) -> str:
        names = {"X": f"t{number}", "Y": f"t{number + 1}"} | {n: f"{n}{number}" for n in "WHG"}
        return re.sub(r"\b[A-Z]\b", lambda found: names[found[0]], block.nodes)

    ports = f"(float{list(block.shape)} t0) => (float[] t{length})"
    nodes = " ".join(map(copy, range(length)))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g {ports} {{{nodes}}}'
    )
    rng, size = np.random.default_rng(0), math.sqrt(math.prod(block.weight[1:]))
    for number in range(length):
        weight = (rng.normal(size=block.weight) / size).astype(np.float32)
        model.graph.initializer.append(from_array(weight, f"W{number}"))
    model.graph.initializer.append(from_array(np.array([1]), "one"))
    return model


def recipes(block: Block, length: int, batch: Batch) -> Iterator[Recipe]:
    """One for each of the block's formats."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(chain(block, length), path := Path(folder) / "chain.onnx")
        model = prepare(load_model(path), RUNTIME.evaluate)
    config, names = Config(threads=1), watched_tensors(model, find_layers(model), False)
    statistics = Observe(path, config)(model, names, numbered([batch]))
    for name in block.formats:
        rule = Rule(pattern=".", precision=FORMATS[name].name)
        yield Recipe(Planner(model, statistics, Config(rules=(rule,))))


def measure(block: Block) -> Iterator[tuple[float, float]]:
    """For each format: one block's seconds, and its predicted cost."""
    batch = {"t0": np.random.default_rng(1).normal(size=block.shape).astype(np.float32)}
    for pair in zip(recipes(block, SHORT, batch), recipes(block, LONG, batch), strict=True):
        sessions = [RUNTIME.open(recipe.build()) for recipe in pair]
        times = np.zeros((ROUNDS, 2))
        for turn, side in np.ndindex(times.shape):
            start = time.process_time()
            sessions[side].run(batch)
            times[turn, side] = time.process_time() - start
        (short, long), added = times.min(0), LONG - SHORT
        yield (long - short) / added, (pair[1].plan.cost - pair[0].plan.cost) / added


def main() -> None:
    unit = 0.0
    print("| Block | Format | Microseconds | Predicted / measured |\n|---|---|---|---|")
    for label, block in BLOCKS.items():
        for name, (seconds, predicted) in zip(block.formats, measure(block), strict=True):
            unit = unit or seconds / predicted
            print(f"| {label} | {name} | {seconds * 1e6:.0f} | {predicted * unit / seconds:.2f} |")


if __name__ == "__main__":
    main()
