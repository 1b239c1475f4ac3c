import gguf
import numpy as np
import pytest

from quantcli.config.targets import GGML_NAMES
from quantcli.numerics.blocks import as_half, fits_half, pack_nibbles, split_blocks
from quantcli.numerics.formats import FORMATS

RNG = np.random.default_rng(0)
ROWS = {
    "normal": RNG.normal(size=(50, 96)),
    "tiny": RNG.normal(size=(50, 64)) * np.geomspace(1e-9, 1e-3, 50)[:, None],
    "large": RNG.normal(size=(50, 64)) * 1e3,
    "halves and ties": RNG.integers(-254, 255, (50, 32)) / 2,
    "equal extremes": RNG.integers(-1, 2, (50, 32)),
    "constant": np.repeat([[0], [0.3], [-7]], 32, 1),
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("name", GGML_NAMES)
def test_ggml_formats_hold_the_values_of_gguf(name, kind):
    rows, oracle = np.float32(ROWS[kind]), gguf.GGMLQuantizationType[name.upper()]
    wanted = gguf.dequantize(gguf.quantize(rows, oracle), oracle)
    integers, grid = FORMATS[name].definition(rows.T[None])
    assert grid.low <= integers.min() <= integers.max() <= grid.high
    # Q4_1 is held as d (q + min / d), which can differ from d q + min in the last bits.
    slack = 3e-7 * np.abs(rows).max(1, keepdims=True) * (name == "q4_1")
    assert (np.abs(grid.values(integers)[0].T - wanted) <= slack).all()


def test_the_last_block_is_filled_with_zeros():
    blocks = split_blocks(np.float32([[[1], [2], [3]]]), 2)
    assert blocks[0, :, :, 0].tolist() == [[1, 2], [3, 0]]


def test_the_first_nibble_goes_low():
    assert pack_nibbles(np.uint8([[1, 2, 15]])).tolist() == [[0x21, 0x0F]]


@pytest.mark.parametrize(
    ("scales", "wanted", "fits"),
    [([0.1, 1e-9], [819 / 8192, 0], True), ([1e6, 1], [1e6, 1], False), ([1e-9], [1e-9], False)],
)
def test_scales_go_to_float16_where_it_can_hold_them(scales, wanted, fits):
    found = as_half(np.float32(scales))
    np.testing.assert_array_equal(found, np.float32(wanted))
    assert fits_half(found) == fits
