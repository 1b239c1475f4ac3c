import numpy as np
import pytest
from PIL import Image

from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.errors import InputError
from tests.data.builders import opened, read, taking, written

MODEL = "uint8[n,3,4,4] x"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("L", (9, 30), 10).save(tmp_path / "a.JPG")
    Image.new("RGBA", (2, 1), (20, 20, 20, 255)).save(tmp_path / "b.png")
    Image.new("RGB", (7, 7), (30, 30, 30)).save(tmp_path / "cats/c.jpeg", "PNG")
    return tmp_path


def test_a_nested_folder_of_any_size_mode_and_case(folder):
    stream = opened(folder, MODEL, batch_size=2)
    assert [batch["x"].mean((1, 2, 3)).tolist() for batch in stream] == [[10, 20], [30]]
    assert stream.total == 2
    assert stream.origins[2] == str(folder / "cats/c.jpeg")


def test_a_corrupt_image_stops_the_run_unless_skipped(folder):
    written(folder / "broken.jpg", "<html>")
    with pytest.raises(InputError, match=r"broken\.jpg: is not an image"):
        read(folder, MODEL)
    stream = opened(folder, MODEL, skip_bad=True)
    assert (len(list(stream)), len(stream.skipped)) == (3, 1)


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("3,4,4", (3, 4, 4)),
        ("n,8,8", (1, 8, 8)),
        ("n,8,8,3", (1, 8, 8, 3)),
        ("1,1,5,6", (1, 1, 5, 6)),
    ],
)
def test_the_model_decides_the_axes(folder, axes, shape):
    assert [batch["x"].shape for batch in read(folder, f"float[{axes}] x")] == [shape] * 3


def test_a_pixel_mask_is_all_ones(folder):
    batch = read(folder, "float[n,3,4,6] x, int64[n,h,w] pixel_mask")[0]
    np.testing.assert_array_equal(batch["pixel_mask"], np.ones((1, 4, 6), np.int64), strict=True)


def test_a_model_that_takes_no_images(folder):
    with pytest.raises(InputError, match="is an image, but the model takes"):
        read(folder, "float[n,4] x")


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ("int64[n,2] orig_target_sizes", [16, 2]),
        ("float[n,2] image_shape", [2, 16]),
        ("float[n,2] im_shape", [4, 8]),
        ("float[n,2] scale_factor", [2, 0.5]),
        ("float[n,4] scale_factor", [0.5, 2, 0.5, 2]),
    ],
)
def test_sizes_follow_from_the_picture(tmp_path, port, expected):
    Image.new("RGB", (16, 2)).save(tmp_path / "a.png")
    (batch,) = read(tmp_path, f"float[n,3,4,8] x, {port}")
    assert batch[port.split()[1]].tolist() == [expected]


@pytest.mark.parametrize(
    ("values", "white", "expected", "warning"),
    [
        (np.uint16([1, 4095]), 4095, [1 / 4095, 1], None),
        (np.uint16([0, 4095]), None, [0, 4095 / 65535], "nearly black"),
        (np.uint16([0, 65535]), None, [0, 1], None),
        (np.float32([0, 1.02]), None, [0, 1.02 / 255], "nearly black"),
        (np.float32([-5, 1]), None, [0, 1], "clipped"),
    ],
)
def test_deep_images(tmp_path, values, white, expected, warning):
    Image.fromarray(values[None]).save(tmp_path / "a.tiff")
    stream = opened(tmp_path, "float[n,1,1,2] x", pixel_range=(0, 1), image_white=white)
    (batch,) = stream
    np.testing.assert_allclose(batch["x"].ravel(), expected, rtol=1e-5)
    assert stream.guessed == bool(warning)
    assert warning is None or warning in stream.warnings[0]


def test_a_picture_is_fitted_and_padded(tmp_path):
    Image.new("RGB", (12, 6), "white").save(path := tmp_path / "a.png")
    sizes = {"size": {"max_height": 4, "max_width": 4}, "pad_size": {"height": 4, "width": 5}}
    settings = {"do_pad": True, "image_mean": 0.5, "image_std": 0.25} | sizes
    file = str(written(tmp_path / "p.json", settings))
    (batch,) = read(path, "float[n,3,h,w] x, int64[n,h,w] pixel_mask", preprocessor=file)
    filled = np.pad(np.ones((2, 4)), [(0, 2), (0, 1)])
    np.testing.assert_array_equal(batch["pixel_mask"][0], filled)
    np.testing.assert_allclose(batch["x"][0, 0], 2 * filled, atol=1e-6)


def test_timms_settings(tmp_path):
    Image.fromarray(np.uint8([range(7)] * 4)).save(path := tmp_path / "a.png")
    settings = {"input_size": [1, 4, 4], "crop_pct": 0.95, "mean": [0], "std": [1 / 255]}
    written(tmp_path / "config.json", {"pretrained_cfg": settings})
    (batch,) = open_batches(path, taking("float[n,1,h,w] x"), Config(), tmp_path / "m.onnx")
    np.testing.assert_allclose(batch["x"][0, 0], [[2, 3, 4, 5]] * 4, atol=1e-5)  # 1.5 rounds to 2
