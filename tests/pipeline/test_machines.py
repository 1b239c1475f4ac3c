"""What the public functions must do whatever the machine and the names."""

import numpy as np
import onnx
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import quantcli
from quantcli import Config
from tests.calibration.network import BATCHES, MODEL


def test_blas_has_one_thread_at_every_step(tmp_path):
    threads = set()

    def watch(items, *_):
        threads.update(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )
        return items

    with threadpool_limits(2):
        quantcli.quantize(MODEL, BATCHES, tmp_path / "out.onnx", progress=watch)
    assert threads == {1}


def test_a_long_name_leaves_room_for_the_reports(tmp_path):
    quantcli.quantize(MODEL, None, tmp_path / f"{'x' * 246}.onnx", Config(mode="dynamic"))
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".html", ".json", ".onnx"]


def test_load_takes_an_operator_library(tmp_path):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    text = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>
    graph (float[2] x) => (float[2] y) { y, z = ai.onnx.contrib.NegPos(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    session = quantcli.load(tmp_path / "m.onnx", Config(custom_ops=[library]))
    assert session.run(None, {"x": np.float32([1, -2])})[0].tolist() == [0, -2]
