"""Engines are built, which takes no GPU, and are not run."""

import numpy as np
import pytest

from quantcli.errors import TargetError
from quantcli.runtimes.tensorrt import build_engine
from tests.graph.awkward import CASES
from tests.graphs import batches, build, on_integers, saved
from tests.real_runtimes.elsewhere import NETWORK, WEIGHTS

SETTINGS = {
    "int8": {},
    "int8 with float16": {"float_type": "fp16"},
    "fp8": {"weights": "fp8", "float_type": "fp16"},
    "int4": {"weights": "int4", "float_type": "fp16"},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_each_format_builds(name):
    report = on_integers(build(NETWORK, **WEIGHTS), target="tensorrt", **SETTINGS[name]).report
    assert report["runtime"].get("engine", "").startswith("TensorRT"), report["warnings"]
    assert "speed" not in report


@pytest.mark.parametrize("name", CASES)
def test_an_awkward_model_builds_if_its_float_model_does(name):
    source, data = saved(CASES[name].model), CASES[name].data
    try:
        build_engine(source, name, {port: np.shape(array) for port, array in data[0].items()})
    except TargetError:
        pytest.skip("the float model does not build")
    report = on_integers(source, data, target="tensorrt").report
    assert "engine" in report["runtime"], report["warnings"]


def test_a_model_that_cannot_build_is_not_called_good():
    text = """(float[n,8] x) => (float[n,8] y) {
        p = MatMul(x, w) y = com.microsoft.BiasGelu(p, b)
    }"""
    model = build(text, w=(8, 8), b=(8,))
    report = on_integers(model, batches(model, 40), target="tensorrt").report
    assert report["verdict"] == "unverified"
    assert any("TensorRT cannot build it" in warning for warning in report["warnings"])
