"""Models of any depth and size with random weights, written without holding them in memory."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

ROWS_AT_ONCE = 1024
NODES_A_LAYER = 4


def write_weight(
    file: BinaryIO, name: str, shape: tuple[int, int], scale: float, rng: np.random.Generator
) -> TensorProto:
    offset = file.tell()
    for start in range(0, shape[0], ROWS_AT_ONCE):
        rows = min(ROWS_AT_ONCE, shape[0] - start)
        file.write((rng.standard_normal((rows, shape[1]), np.float32) * scale).tobytes())
    tensor = TensorProto(
        name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    place = {"location": Path(file.name).name, "offset": offset, "length": file.tell() - offset}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_stack(folder: Path, *, vocabulary: int, width: int, layers: int) -> None:
    """An embedding table and residual MatMul layers, as model.onnx with batches in calib/."""
    if (folder / "model.onnx").exists():
        return
    rng = np.random.default_rng(0)
    (folder / "calib").mkdir(parents=True, exist_ok=True)
    for index in range(16):
        np.savez(folder / "calib" / f"{index:04d}.npz", ids=rng.integers(vocabulary, size=(1, 16)))

    nodes = [helper.make_node("Gather", ["table", "ids"], ["x0"])]
    weights = [onnx.numpy_helper.from_array(np.ones(width, np.float32), "gain")]
    with (folder / "model.data").open("wb") as file:
        weights.append(write_weight(file, "table", (vocabulary, width), 1.0, rng))
        for n in range(layers):
            weights.append(write_weight(file, f"w{n}", (width, width), 0.3 / width**0.5, rng))
            nodes += [
                helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
                helper.make_node("Relu", [f"product{n}"], [f"active{n}"]),
                helper.make_node("Add", [f"x{n}", f"active{n}"], [f"sum{n}"]),
                helper.make_node("LayerNormalization", [f"sum{n}", "gain"], [f"x{n + 1}"]),
            ]
    graph = helper.make_graph(
        nodes,
        "stack",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "length"])],
        [
            helper.make_tensor_value_info(
                f"x{layers}", TensorProto.FLOAT, ["batch", "length", width]
            )
        ],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
