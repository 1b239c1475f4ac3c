from typing import get_args

import numpy as np
import pytest

from quantcli.algorithms.rounder import Rounded
from quantcli.config.quantization import Precision
from quantcli.config.targets import GGML_NAMES, TARGETS
from quantcli.numerics.formats import FORMATS, INT4, INT8, GgmlFormat, Scheme

BLOCKS = Scheme(INT4, block=32)


def restored(weight, choice, importance=None):
    grid = choice.fit(weight, float(np.abs(weight).max()), importance)
    return grid.values(grid.nearest(weight))


@pytest.mark.parametrize("seed", range(3))
def test_the_searched_int4_scale_beats_the_extremes(seed):
    weight = np.float32(np.random.default_rng(seed).standard_t(5, (1, 128, 64)))
    blocks = weight.reshape(4, 32, 64)
    low = blocks.min(1, keepdims=True)
    step = (blocks.max(1, keepdims=True) - low) / 15
    zero = np.rint(-low / step)
    plain = ((np.rint(blocks / step) + zero).clip(0, 15) - zero) * step
    assert (
        np.square(restored(weight, BLOCKS) - weight).sum() < 0.96 * np.square(plain - blocks).sum()
    )


def test_important_inputs_get_the_smaller_error():
    weight = np.float32(np.random.default_rng(0).normal(size=(1, 64, 200)))
    importance = np.where(np.arange(64) % 16, 0.01, 1)[None]
    plain, weighed = (restored(weight, BLOCKS, given) - weight for given in (None, importance))
    assert np.square(weighed[:, ::16]).sum() < 0.5 * np.square(plain[:, ::16]).sum()


@pytest.mark.parametrize("value", [0, 0.75, -3])
@pytest.mark.parametrize("precision", ["int4", "int8-block", "int8"])
def test_a_constant_weight_survives(value, precision):
    weight = np.full((1, 40, 3), value, np.float32)
    np.testing.assert_allclose(restored(weight, Scheme(FORMATS[precision])), weight, rtol=2e-3)


def test_widening_raises_only_the_scales_that_are_too_small():
    weight = np.float32([[[1.27, 0.0127], [-0.5, 0.0064]]])
    grid = Scheme(INT8).fit(weight, 1.27)
    wide = Rounded.from_pieces([(grid.nearest(weight), grid)], (2, 2)).widened(
        np.array([1e-3, 1e-3])
    )
    np.testing.assert_allclose(wide.grid.scale.ravel(), [0.01, 0.001], rtol=1e-6)
    assert wide.integers().tolist() == [[[127, 13], [-50, 6]]]


def test_every_precision_has_a_format_that_the_settings_describe_rightly():
    assert set(FORMATS) == set(get_args(Precision))
    assert {name for name, f in FORMATS.items() if isinstance(f, GgmlFormat)} == set(GGML_NAMES)
    assert {name for target in TARGETS.values() for name in target.formats} == set(FORMATS)


@pytest.mark.parametrize(
    ("name", "higher"),
    [
        ("int8", ["int8-dynamic", "int8-token", "int8-weights", "fp16", "float32"]),
        ("int4", ["int8-block", "float32"]),
        ("q4_1", ["q8_0", "float32"]),
        ("float32", []),
    ],
)
def test_a_format_knows_its_higher_precisions(name, higher):
    assert [format.name for format in FORMATS[name].higher_precisions()] == higher
