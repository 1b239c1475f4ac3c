"""--shape fixes a model's dimensions, or frees them."""

import numpy as np
import pytest

import quantcli
from tests.graphs import batches, build, quantized, run, session, sqnr

FREE = "(float[n,t,8] x) => (float[n,t,8] y) { y = MatMul(x, w) }"
FIXED = "(float[1,8] x) => (float[1,8] y) {{ {} y = MatMul(h, w) }}"


def ports(result):
    runtime = session(result.path)
    return [port.shape for port in (*runtime.get_inputs(), *runtime.get_outputs())]


def test_one_size_fixes_a_dimension_and_the_data_is_made_to_fit():
    result = quantized(build(FREE, w=(8, 8)), shape={"x": "2x6x8"})
    assert ports(result) == [[2, 6, 8], [2, 6, 8]]
    assert any("cut or padded" in note for note in result.report["data"]["notes"])
    assert result.sqnr(batches(result.model)) > 25


def test_a_symbol_fixes_only_its_own_dimension():
    assert ports(quantized(build(FREE, w=(8, 8)), shape={"t": "4"})) == [["n", 4, 8]] * 2


def test_with_random_data_it_only_sizes_the_filler():
    result = quantized(build(FREE, w=(8, 8)), [], random=4, shape={"x": "2x6x8"})
    assert ports(result) == [["n", "t", 8]] * 2


def test_a_range_frees_a_dimension():
    model = build(FIXED.format("h = Relu(x)"), w=(8, 8))
    result = quantized(model, batches(model, 16), shape={"x": "1:8x8"})
    rows = np.concatenate([batch["x"] for batch in result.data])
    assert ports(result) == [["batch", 8]] * 2
    assert sqnr(run(result.source, result.data), run(result.path, [{"x": rows}])) > 25


def test_a_graph_that_holds_its_batch_size_is_refused():
    model = build(FIXED.format("h = Reshape(x, one_row)"), w=(8, 8), one_row=[1, 8])
    with pytest.raises(quantcli.InputError, match="does not run with --shape x=1:8x8"):
        quantized(model, shape={"x": "1:8x8"})


def test_a_fixed_model_compares_with_its_free_source():
    result = quantized(build(FREE, w=(8, 8)), shape={"x": "1x4x8"})
    assert quantcli.compare(result.source, result.path, result.data)["quality"]["sqnr"] > 25
