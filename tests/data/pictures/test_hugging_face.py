import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from quantcli.errors import InputError
from tests.data.builders import opened, quick, written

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


def test_steps_that_are_not_applied_are_warned_of(stream_for):
    assert "do_pad not applied" in stream_for({"size": 8, "do_pad": True}).warnings[0]


@quick
@given(settings=st.dictionaries(st.sampled_from(KEYS), VALUES))
def test_any_settings_are_applied_or_refused(stream_for, settings):
    try:
        assert [batch["x"].shape[:2] for batch in stream_for(settings)] == [(1, 3)]
    except InputError as error:
        assert "p.json" in str(error) or "The images'" in str(error)
