import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.errors import InputError
from tests.data.builders import opened, quick, taking, written

KEYS = ["size", "crop_size", "crop_pct", "resample", "image_mean", "image_std", "rescale_factor"]
NUMBERS = st.integers(-1, 9) | st.sampled_from([0.5, 0.0, float("nan"), float("inf")])
EDGES = st.sampled_from(["height", "width", "shortest_edge", "longest_edge"])
VALUES = NUMBERS | st.none() | st.just("x") | st.lists(NUMBERS) | st.dictionaries(EDGES, NUMBERS)


@pytest.fixture
def stream_for(tmp_path):
    Image.new("RGB", (30, 20)).save(image := tmp_path / "a.png")
    return lambda settings: opened(
        image, "float[n,3,h,w] x", preprocessor=str(written(tmp_path / "p.json", settings))
    )


@pytest.mark.parametrize(
    ("settings", "steps", "size"),
    [
        ({"size": 224, "crop_pct": 0.875, "resample": 3}, "side to 256 (bicubic)", (224, 224)),
        ({"size": 384, "crop_pct": 0.875}, "resize to 384x384", (384, 384)),
        ({"size": {"height": 8, "width": 6}}, "resize to 8x6", (8, 6)),
        ({"size": 10, "crop_size": 8}, "short side to 10", (8, 8)),
        ({"size": {"shortest_edge": 80, "longest_edge": 90}}, "at most 90", (60, 90)),
        (
            {"size": 8, "do_rescale": False, "do_flip_channels": True},
            "BGR, values 0 to 255",
            (8, 8),
        ),
    ],
)
def test_processors(stream_for, settings, steps, size):
    stream = stream_for(settings)
    assert steps in stream.notes[0]
    assert [batch["x"].shape[2:] for batch in stream] == [size]


SQUARE, STD = {"height": 16, "width": 16}, [0.2, 0.4, 0.5]
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
OFFSET = {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_normalize": False}


@pytest.mark.parametrize(
    ("family", "settings", "pixel"),  # the pixels are from transformers 5.27
    [
        ("EfficientNet", {"size": SQUARE}, [3.4804, -1.973, 0.102]),
        ("EfficientNet", {"size": SQUARE, **OFFSET}, [1.3922, -1.5784, 0.102]),
        ("MobileViT", {"size": {"shortest_edge": 20}, "crop_size": SQUARE}, [0.4, 0.2314, 0.5137]),
        ("Levit", {"size": 16, **IMAGENET}, [0.2282, -1.0903, 0.9668]),
    ],
)
def test_pixels_match_transformers(tmp_path, stream_for, family, settings, pixel):
    y, x = np.mgrid[:45, :70]
    Image.fromarray(np.uint8(np.dstack([x * 3, y * 5, x * y % 256]))).save(tmp_path / "a.png")
    usual = {"image_processor_type": f"{family}ImageProcessor", "image_mean": 0.5, "image_std": STD}
    stream = stream_for(usual | settings)
    assert not stream.warnings
    np.testing.assert_allclose(next(iter(stream))["x"][0, :, 3, 12], pixel, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"do_pad": True}, "do_pad not applied"),
        ({"do_sharpen": True, "do_blur": False}, ": do_sharpen not applied"),
        ({"image_processor_type": "PerceiverImageProcessor"}, "PerceiverImageProcessor's own"),
        ({"image_processor_type": "DetrImageProcessorFast", "do_pad": True}, None),
        ({"processor_class": "Any", "do_reduce_labels": True, "ensure_multiple_of": 1}, None),
    ],
)
def test_steps_that_are_not_applied_are_warned_of(stream_for, settings, named):
    warnings = stream_for({"size": 8} | settings).warnings
    assert named in warnings[0] if named else not warnings


@pytest.mark.parametrize("by_flag", [False, True])
@pytest.mark.parametrize(("newer", "side"), [({"image_processor": {"size": 6}}, 6), ({"a": 1}, 8)])
def test_processor_config_wins_if_it_holds_the_settings(tmp_path, newer, side, by_flag):
    Image.new("RGB", (30, 20)).save(image := tmp_path / "a.png")
    written(tmp_path / "processor_config.json", newer)
    written(tmp_path / "preprocessor_config.json", {"size": 8})
    config = Config(preprocessor=str(tmp_path) if by_flag else None)
    (batch,) = open_batches(image, taking("float[n,3,h,w] x"), config, tmp_path / "onnx/m.onnx")
    assert batch["x"].shape == (1, 3, side, side)


@quick
@given(settings=st.dictionaries(st.sampled_from(KEYS), VALUES))
def test_any_settings_are_applied_or_refused(stream_for, settings):
    try:
        assert [batch["x"].shape[:2] for batch in stream_for(settings)] == [(1, 3)]
    except InputError as error:
        assert "p.json" in str(error) or "The images'" in str(error)
