import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from quantcli.errors import InputError
from tests.data.builders import opened, read, texts_in, written

IMAGE = "uint8[n,3,2,2] x"


def saved(path, **columns):
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=2)
    else:
        with (pa.ipc.new_file if "file" in path.name else pa.ipc.new_stream)(
            str(path), table.schema
        ) as writer:
            writer.write_table(table, max_chunksize=2)
    return path


def png(shade):
    Image.new("RGB", (2, 2), (shade,) * 3).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "a.png"}


@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow", "file.arrow"])
def test_text(tmp_path, name):
    saved(tmp_path / name, id=[1, 2, 3], text=["a b", None, "c d"], reply=["e f", "g h", "i j"])
    saved(tmp_path / "cache-1f.arrow", text=["mapped"])
    assert texts_in(tmp_path) == ["a b", "c d"]
    assert texts_in(tmp_path, column=["text", "reply"]) == [("a b", "e f"), ("c d", "i j")]


def test_images_are_sampled_across_files(tmp_path):
    saved(tmp_path / "a.parquet", image=[png(shade) for shade in range(5)], label=range(5))
    saved(tmp_path / "b.parquet", image=[png(shade) for shade in range(5, 10)], label=range(5))
    stream = opened(tmp_path, IMAGE, limit=7)
    shades = [batch["x"].max() for batch in stream]
    assert len(set(shades)) == 7
    assert stream.origins == [f"{tmp_path}/{'ab'[s // 5]}.parquet:{s % 5 + 1}" for s in shades]


def test_audio_by_its_bytes_or_its_path(tmp_path):
    soundfile.write(clip := tmp_path / "clip.wav", np.full(50, 0.25), 16000)
    cells = [{"bytes": clip.read_bytes(), "path": None}, {"bytes": None, "path": "clip.wav"}]
    batches = read(saved(tmp_path / "a.parquet", audio=cells), "float[n,t] x")
    assert [batch["x"].tolist() for batch in batches] == [[[0.25] * 50]] * 2


def test_a_bad_row_is_named_or_skipped(tmp_path):
    path = saved(tmp_path / "a.parquet", image=[png(1), {"bytes": b"?", "path": ""}, None, png(2)])
    with pytest.raises(InputError, match=r"a\.parquet:2: is not an image"):
        read(path, IMAGE)
    assert len(read(path, IMAGE, skip_bad=True)) == 2


def test_bad_files(tmp_path):
    with pytest.raises(InputError, match="no column of images or audio, only text"):
        read(path := saved(tmp_path / "a.parquet", text=["a"]), IMAGE)
    with pytest.raises(InputError, match=r"a\.parquet: is damaged"):
        texts_in(written(path, path.read_bytes()[:-9]))
    with pytest.raises(InputError, match="Choose one with --column"):
        read(saved(path, image=[png(0)], mask=[png(0)]), IMAGE)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "quantcli.data.records.arrow", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"quantcli\[parquet\]"):
        texts_in(written(tmp_path / "a.parquet", b""))


@pytest.mark.parametrize("as_lists", [False, True])
def test_lists_of_images_and_empty_shards(tmp_path, as_lists):
    cells = [[png(1), png(2)], [], [png(3)]]
    if as_lists:
        cells = [{key: [item[key] for item in cell] for key in png(0)} for cell in cells]
    saved(tmp_path / "a.parquet", images=[])
    saved(tmp_path / "b.parquet", images=cells)
    assert [batch["x"].max() for batch in read(tmp_path, IMAGE)] == [1, 2, 3]


@pytest.mark.parametrize(
    "columns",
    [
        {"audio": [{"array": [0.25] * 400, "sampling_rate": 8000, "path": "gone.wav"}]},
        {"speech": [[0.25] * 400], "sampling_rate": [8000]},
    ],
)
def test_audio_as_arrays(tmp_path, columns):
    (batch,) = read(saved(tmp_path / "a.parquet", **columns), "float[n,t] x", sample_rate=16000)
    assert batch["x"].shape == (1, 800)
    assert batch["x"][0, 400] == pytest.approx(0.25, abs=1e-3)


def test_other_columns_may_hold_anything(tmp_path):
    times = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    nested = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([times], ["at"]))
    days = pa.array([2**31 - 1], pa.date32())
    saved(tmp_path / "a.parquet", text=pa.array([], pa.string()))
    saved(tmp_path / "b.parquet", at=times, edits=nested, until=days, text=["a b"])
    assert texts_in(tmp_path) == ["a b"]
