import numpy as np
import pytest
from PIL import Image

from quantcli.errors import InputError
from tests.data.builders import opened, read, written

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
