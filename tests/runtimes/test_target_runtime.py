"""Which runtime gives a target's figures, and what the report says when it is missing."""

import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import quantcli
from quantcli.pipeline.bench import bench
from quantcli.runtimes import target_runtime
from tests.graphs import batches, build, on_integers, saved

MODEL = build("(float[2,32] x) => (float[2,32] y) { [dense] y = MatMul(x, w) }", w=(32, 32))
NEW_TARGET = """
from quantcli.numerics.affine import symmetric
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_inputs
from quantcli.runtimes.target_runtime import VendorRuntime

class Runtime(VendorRuntime):
    title = "New NPU"
    module = "new_npu"
    extra = "new-npu"

TARGET = Target(runtime=Runtime, wire=wire_inputs, affine=lambda span, inside: symmetric(span))
"""


@pytest.fixture
def no_extras(monkeypatch):
    monkeypatch.setattr(target_runtime, "find_spec", lambda name: None)


def timed(tmp_path, **settings):
    config = quantcli.Config(effort="fast", threads=1, **settings)
    return quantcli.quantize(saved(MODEL), batches(MODEL), tmp_path / "out.onnx", config)


def test_openvino_gives_its_own_figures(tmp_path):
    report = timed(tmp_path, target="openvino")
    assert report["runtime"]["name"] == "openvino"
    assert report["runtime"]["version"] == importlib.metadata.version("openvino")
    assert report["layers"][0]["kernel"] == "FullyConnected u8"
    assert report["layers"][0]["integer_kernel"]
    assert report["speed"]["speedup"] > 0 and report["quality"]["sqnr"] > 25


def test_compare_and_bench_run_in_openvino():
    result, config = on_integers(MODEL, target="openvino"), quantcli.Config(target="openvino")
    compared = quantcli.compare(result.source, result.path, result.data, config)
    benched = bench([result.path], result.data, config, runs=2)
    assert compared["runtime"]["name"] == benched["runtime"]["name"] == "openvino"
    assert compared["quality"]["sqnr"] == pytest.approx(result.report["quality"]["sqnr"])


def test_a_model_that_openvino_refuses_is_unverified():
    text = "(float[2,4,4] x) => (float[2] y) { h = MatMul(x, w) y = Det(h) }"
    model = build(text, w=(4, 4))
    report = on_integers(model, batches(model, 40), target="openvino").report
    assert (report["runtime"]["name"], report["verdict"]) == ("onnxruntime", "unverified")
    assert any("OpenVINO cannot load it" in warning for warning in report["warnings"])


def test_openvino_loads_a_recurrent_layer():
    text = "(float[3,2,8] x) => (float[3,1,2,8] y) { y = LSTM <hidden_size = 8> (x, w, r) }"
    result = on_integers(build(text, w=(1, 32, 8), r=(1, 32, 8)), target="openvino")
    assert result.report["runtime"]["name"] == "openvino"


@pytest.mark.parametrize("target", ["openvino", "qnn", "tensorrt"])
def test_a_missing_runtime_is_named_and_no_speed_stands_in_for_its(target, no_extras, tmp_path):
    report = timed(tmp_path, target=target)
    assert report["runtime"]["name"] == "onnxruntime"
    assert "speed" not in report and "integer_kernel" not in report["layers"][0]
    assert any(f"pip install 'quantcli[{target}]'" in warning for warning in report["warnings"])


@pytest.mark.parametrize("target", ["openvino", "qnn", "tensorrt"])
def test_a_speed_gate_that_cannot_be_measured_is_refused(target, no_extras, tmp_path):
    with pytest.raises(quantcli.InputError, match="--min-speedup: cannot be measured"):
        timed(tmp_path, target=target, min_speedup=1.1)
    assert not list(tmp_path.iterdir())


def test_a_new_target_is_one_file_and_one_line(tmp_path):
    """In a copy of the package, as a contributor would add it."""
    package = shutil.copytree(Path(quantcli.__file__).parent, tmp_path / "quantcli")
    (package / "planning/targets/new_npu.py").write_text(NEW_TARGET)
    listing = package / "config/targets.py"
    line = 'TARGETS = {\n    "new-npu": Listing(_PORTABLE),'
    listing.write_text(listing.read_text().replace("TARGETS = {", line))
    command = [sys.executable, "-m", "quantcli", "quantize", saved(MODEL), "--target", "new-npu"]
    command += ["--random", "4", "--effort", "fast", "-o", "out.onnx", "--json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert report["layers"][0]["precision"] == "int8"
    assert any("New NPU is not installed" in warning for warning in report["warnings"])
