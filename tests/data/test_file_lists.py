"""Lists of files, a data set's splits, and its label maps."""

import numpy as np
import pytest
from PIL import Image

from quantcli.errors import InputError
from tests.data.builders import opened, read, texts_in, written

IMAGE = "uint8[n,3,2,2] x"


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "set").mkdir()
    for name, shade in (("a", 1), ("b", 2), ("c c", 3)):
        Image.new("L", (2, 2), shade).save(tmp_path / f"set/{name}.png")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "content", "shades"),
    [
        ("val.txt", "./set/c c.png\n\nset\\a.png\n", [3, 1]),
        ("val.txt", "b.png 7\na.png 4\n", [2, 1]),
        ("set/wav.scp", "u1 b.png\nu2 a.png\n", [2, 1]),
        ("set/metadata.csv", "text,file_name\nsome cat,b.png\na dog,a.png\n", [2, 1]),
        ("manifest.json", '{"image": {"path": "set/b.png"}, "n": 1}\n', [2]),
    ],
)
def test_listed_files_are_read_in_order(pictures, name, content, shades):
    stream = opened(written(pictures / name, content), IMAGE)
    assert [batch["x"].max() for batch in stream] == shades
    assert {pictures / name, pictures / stream.origins[0]} <= set(stream.sample_files)


def test_a_missing_file_is_named_or_skipped(pictures):
    path = written(pictures / "val.txt", "set/a.png\nset/z.png\n")
    with pytest.raises(InputError, match=r"val\.txt:2: lists 'set/z\.png', which is no file"):
        read(path, IMAGE)
    assert len(read(path, IMAGE, skip_bad=True)) == 1
    with pytest.raises(InputError, match=r"lists files such as far/z\.png"):
        read(written(path, "far/z.png\n"), IMAGE)


def test_a_table_that_holds_the_samples_is_no_list(pictures):
    assert texts_in(written(pictures / "a.csv", "file,text\nset/a.png,a cat\n")) == ["a cat"]
    (batch,) = read(written(pictures / "a.csv", "file,p,q\nset/a.png,1,2\n"), "float[n,2] x")
    assert batch["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize("form", ["{}/data.txt", "data/{}-00000-of-00001.txt"])
def test_calibration_takes_the_train_split(tmp_path, form):
    for split in ("test", "train", "validation"):
        written(tmp_path / "set" / form.format(split), split)
    folder = str(tmp_path / "set")
    assert texts_in(folder) == ["train"]
    assert texts_in(folder, eval_data=[folder]) == ["validation"]
    assert texts_in(tmp_path / "set" / form.format("test")) == ["test"]
    for split in ("train", "validation"):
        (tmp_path / "set" / form.format(split)).unlink()
    assert "its test split was read" in opened(folder, "string[n] s").warnings[0]


@pytest.mark.parametrize(
    ("other", "shades", "count"),
    [
        ("maps/{}.png", 2, 3),
        ("photos/{}_mask.png", 2, 3),
        ("masks/{}.jpg", 256, 3),
        ("dogs/{}.png", 256, 6),  # the same names, but photos
        ("scans/page{}.png", 2, 6),  # few colours, but no photo's
    ],
)
def test_label_maps_are_passed_over(tmp_path, other, shades, count):
    noise = np.random.default_rng(0).integers(0, 256, (16, 16))
    for number in range(3):
        for name, values in (("photos/{}.png", noise), (other, noise % shades)):
            Image.fromarray(np.uint8(values)).save(written(tmp_path / name.format(number), ""))
    stream = opened(tmp_path, IMAGE)
    assert any("label maps" in warning for warning in stream.warnings) == (count == 3)
    assert len(list(stream)) == count
