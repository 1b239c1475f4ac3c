import numpy as np
from PIL import Image

from tests.data.builders import graph, opened, read

# Pools 48 rows into one and squeezes it away, as models that read a line of text do.
LINE_READER = """g (float[n,3,h,w] x) => (y) {
    row = MaxPool<kernel_shape=[48,1], strides=[48,1]>(x) y = Squeeze(row, axis) }"""


def test_the_filler_finds_a_size_that_runs():
    stream = opened(None, graph(LINE_READER, axis=np.int64([2])), random=1)
    assert [batch["x"].shape for batch in stream] == [(1, 3, 48, 320)]
    assert "48x320" in stream.notes[0]


def test_images_get_that_height_and_keep_their_aspect(tmp_path):
    Image.new("RGB", (100, 24)).save(tmp_path / "line.png")
    (batch,) = read(tmp_path, graph(LINE_READER, axis=np.int64([2])))
    assert batch["x"].shape == (1, 3, 48, 200)
