import numpy as np
import pytest
from PIL import Image

from quantcli.errors import InputError
from tests.data.builders import opened, read, written

MODEL = "float[n,3,224,224] x"
COLOUR = np.array([255, 102, 0])
IMAGENET = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


@pytest.fixture
def image(tmp_path):
    Image.new("RGB", (30, 20), tuple(COLOUR)).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, IMAGENET),
        ({"channel_order": "bgr"}, IMAGENET[::-1]),
        ({"mean": [0.5], "std": [0.5]}, [1, -0.2, -1]),
        ({"mean": [127.5], "std": [127.5]}, [1, -0.2, -1]),
        ({"mean": [0], "std": [1]}, [1, 0.4, 0]),
        ({"pixel_range": (0, 255)}, COLOUR),
        ({"pixel_range": (-1, 1)}, [1, -0.2, -1]),
        ({"pixel_range": (0, 255), "mean": [1], "channel_order": "bgr"}, [-1, 101, 254]),
        ({"pixel_range": (0, 1), "std": [2]}, [0.5, 0.2, 0]),
    ],
)
def test_colours(image, options, expected):
    (batch,) = read(image, MODEL, **options)
    np.testing.assert_allclose(batch["x"][0, :, 9, 9], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "short side to 256 (bilinear), centre crop 224x224, RGB, values 0 to 1, mean 0.485"),
        ({"resize": 232}, "short side to 232"),
        ({"fit": "resize"}, "resize to 224x224"),
        ({"fit": "letterbox"}, "letterbox to 224x224"),
    ],
)
def test_the_assumed_steps_are_told(image, options, words):
    (note,) = opened(image, MODEL, **options).notes
    assert words in note


@pytest.mark.parametrize(
    ("model", "options", "guessed"),
    [
        (MODEL, {}, True),
        (MODEL, {"fit": "letterbox"}, True),
        ("float[n,1,8,8] x", {}, True),
        (MODEL, {"pixel_range": (0, 1)}, False),
        (MODEL, {"mean": [0.5]}, False),
        ("uint8[n,3,8,8] x", {}, False),
    ],
)
def test_a_guess_is_a_warning(image, model, options, guessed):
    stream = opened(image, model, **options)
    assert stream.guessed == any("is a guess" in text for text in stream.warnings) == guessed


def test_flags_win_over_the_file(image):
    file = written(image.with_name("p.json"), {"size": 8, "image_mean": 0.2, "image_std": 0.5})
    (batch,) = read(image, "float[n,3,h,w] x", preprocessor=str(file), image_size=(4, 6), std=[1])
    assert batch["x"].shape == (1, 3, 4, 6)
    np.testing.assert_allclose(batch["x"][0, :, 0, 0], [0.8, 0.2, -0.2], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"image_size": (8, 8)}, "takes 224 by 224 pixels"),
        ({"layout": "nhwc"}, "224 channels as NHWC"),
        ({"mean": [1, 2]}, "one for each of the 3"),
        ({"fit": "letterbox", "resize": 9}, "before a crop"),
        ({"pixel_range": (1, 1)}, "two different, finite values"),
    ],
)
def test_flags_that_cannot_hold(image, options, cause):
    with pytest.raises(InputError, match=cause):
        read(image, MODEL, **options)
