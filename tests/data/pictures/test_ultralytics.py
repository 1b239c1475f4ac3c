import shlex

import numpy as np
import onnx
import pytest
from PIL import Image

import quantcli
from quantcli.pipeline.inspect import inspect
from tests.data.builders import opened, taking
from tests.graphs import build, saved

METADATA = {"author": "Ultralytics", "task": "detect", "stride": "32", "imgsz": "[4, 4]"}
GREY = 114 / 255


@pytest.fixture
def images(tmp_path):
    """16 by 8, in columns that repeat 0, 51, 153, 255. Shrunk by 4, OpenCV takes the middle two."""
    (folder := tmp_path / "images").mkdir()
    Image.fromarray(np.tile(np.uint8([0, 51, 153, 255]), (8, 4))).save(folder / "a.png")
    return folder


def stream_for(images, metadata, inputs="float[n,3,h,w] x", **options):
    model = taking(inputs)
    model.metadata_props.update(metadata)
    return opened(images, model, **options)


def test_a_letterbox_from_0_to_1(images):
    stream = stream_for(images, METADATA)
    assert (stream.guessed, stream.warnings) == (False, [])
    rows = np.array([GREY, 0.4, 0.4, GREY])[:, None]
    np.testing.assert_allclose(next(iter(stream))["x"], np.tile(rows, (1, 3, 1, 4)), atol=1e-6)


@pytest.mark.parametrize(
    ("metadata", "options", "words"),
    [
        (METADATA | {"imgsz": "[32, 64]"}, {}, "letterbox to 32x64"),
        (METADATA, {"image_size": (8, 8)}, "letterbox to 8x8"),
        (METADATA, {"inputs": "float[1,3,6,6] x"}, "letterbox to 6x6"),
        (METADATA, {"fit": "resize"}, "flags: resize to 4x4 (bilinear, no antialiasing), RGB"),
        (METADATA | {"task": "classify"}, {}, "short side to 4 (bilinear), centre crop 4x4"),
        (METADATA | {"description": "Ultralytics rtdetr-l model"}, {}, "resize to 4x4"),
        ({"stride": "32", "names": "{0: 'cat'}"}, {}, "letterbox to 640x640"),  # YOLOv5
    ],
)
def test_the_geometry(images, metadata, options, words):
    (note,) = stream_for(images, metadata, **options).notes
    assert words in note
    assert "mean" not in note


def test_the_command_that_inspect_suggests_gets_the_right_pixels(images, tmp_path):
    text = "(float[1,3,4,4] images) => (float[1,8,4,4] y) { y = Conv(images, w) }"
    model = build(text, opset=11, w=(8, 3, 1, 1))  # old enough to be converted on the way
    onnx.helper.set_model_props(model, METADATA)
    path = saved(model)
    words = shlex.split(inspect(path, quantcli.Config())["advice"][0])
    assert [word for word in words if word.startswith("--")] == ["--data"]
    seen = quantcli.calibrate(path, images, tmp_path / "s.qcal")["tensors"]["images"]
    assert (seen["min"], seen["max"]) == pytest.approx((0.4, GREY))
