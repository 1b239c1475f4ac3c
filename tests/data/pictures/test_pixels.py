import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from quantcli.data.pictures.depth import DeepImages
from quantcli.data.pictures.pixels import load_picture
from quantcli.data.pictures.steps import Preprocessing
from quantcli.errors import InputError
from tests.data.builders import assert_read_or_named, damaged, quick, written

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)


@pytest.fixture
def load(tmp_path):
    def load(image, exif=b"", **steps):
        image.save(path := tmp_path / "a.png", exif=exif)
        return load_picture(
            path, Preprocessing(**{"scale": 1, "channels_last": True} | steps), DeepImages()
        ).pixels

    return load


def test_crop_colour_order_and_normalisation(load):
    steps = {"scale": 0.5, "mean": (1, 2, 3), "std": (2, 4, 8), "channels_last": False}
    result = load(Image.fromarray(PIXELS), short_side=4, crop=(2, 4), bgr=True, **steps)
    expected = (PIXELS[1:3, 2:6, ::-1] * 0.5 - [1, 2, 3]) / [2, 4, 8]
    np.testing.assert_array_equal(result, expected.transpose(2, 0, 1))


def test_a_letterbox_pads_with_grey(load):
    expected = np.pad(PIXELS, [(2, 2), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(load(Image.fromarray(PIXELS), letterbox=(8, 8)), expected)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation(load, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(load(Image.fromarray(PIXELS), exif), np.rot90(PIXELS, turns))


def test_sixteen_bits_are_scaled_rather_than_clipped(load):
    result = load(Image.fromarray(np.uint16([[0, 257 * 100, 65535]])), channels=1)
    assert result.ravel().tolist() == [0, 100, 255]


@quick
@given(
    size=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    mode=st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "I;16"]),
    fit=st.sampled_from(["stretch", "letterbox", "crop"]),
    channels=st.sampled_from([1, 3, 4]),
)
def test_any_image_comes_out_in_the_asked_shape(load, size, mode, fit, channels):
    steps = {fit: (6, 9), "short_side": 10 if fit == "crop" else None, "channels": channels}
    assert load(Image.new(mode, size), **steps).shape == (6, 9, channels)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
@quick
@given(data=st.data())
def test_damage_is_reported(tmp_path, monkeypatch, kind, data):
    monkeypatch.setattr("quantcli.data.pictures.pixels.MAX_PIXELS", 10_000)  # to stay quick
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), kind)
    path = written(tmp_path / f"a.{kind}", data.draw(damaged(buffer.getvalue())))
    assert_read_or_named(path, "float[n,3,4,4] x")


@pytest.mark.parametrize("side", [13_100, 99_999])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = written(tmp_path / "a.ppm", f"P6 {side} {side} 255\n")
    with pytest.raises(InputError, match=r"a\.ppm: is over the limit of 170,000,000 pixels"):
        load_picture(path, Preprocessing(), DeepImages())
