"""The sample model in every mode for every target, and in every format of weights."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from quantcli import Config, InputError
from quantcli.config.quantization import Mode, WeightType
from quantcli.config.targets import TARGETS
from tests.graphs import quantized

SAMPLE = Path(__file__).parents[2] / "sample_data"
DATA = [{"image": np.load(min((SAMPLE / "calib").glob("*.npz")))["image"][:4]}]


def is_offered(settings):
    try:
        Config(**settings)
    except InputError:
        return False
    return True


def every_setting():
    for mode in get_args(Mode):
        yield from filter(is_offered, ({"target": target, "mode": mode} for target in TARGETS))
    for weights in get_args(WeightType)[1:]:
        candidates = ({"target": target, "weights": weights} for target in TARGETS)
        yield next(filter(is_offered, candidates))
    yield {"target": "tensorrt", "weights": "int4"}
    yield {"target": "tensorrt", "weights": "fp8", "float_type": "fp16"}


@pytest.mark.parametrize("settings", list(every_setting()), ids=lambda s: "-".join(s.values()))
def test_the_sample_is_quantized(settings):
    report = quantized(SAMPLE / "model.onnx", DATA, effort="fast", **settings).report
    assert report["quality"]["sqnr"] > 15
    assert report["size"]["bytes"] < 0.6 * (SAMPLE / "model.onnx").stat().st_size
