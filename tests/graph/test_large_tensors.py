"""Weights that are read where they lie, or computed as they are read."""

import pickle

import numpy as np
import onnx
import pytest

from quantcli import InputError
from quantcli.graph import layers, load
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.load import load_model, model_files
from quantcli.graph.storage import matrix_slice, scaled_matrix, stored, transposed_matrix
from tests.graphs import build, prepared, saved, weight
from tests.pipeline.large import decoder


@pytest.mark.parametrize("seed", range(6))
def test_slices_of_derived_matrices_hold_what_numpy_gives(seed):
    random = np.random.default_rng(seed)
    wanted = weight(70, 90)
    matrix = stored(wanted)
    if seed % 3:
        factor = weight(70, 1)
        divisor = weight(1, 90)
        matrix = scaled_matrix(matrix, factor, divisor)
        wanted = wanted * factor / divisor
    if seed % 3 == 2:
        matrix = transposed_matrix(matrix)
        wanted = wanted.T
    for axis in (seed % 2, 1 - seed % 2):
        start = int(random.integers(30))
        count = int(random.integers(10, 90))
        matrix = matrix_slice(matrix, axis, start, count)
        wanted = wanted.take(np.arange(wanted.shape[axis])[start : start + count], axis)
    np.testing.assert_array_equal(matrix.mapped(), wanted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(matrix)).numpy(), wanted)
    assert matrix.read(13, 300).tobytes() == wanted.tobytes()[13:313]


@pytest.mark.parametrize("op", ["MatMul", "Gemm <transB = 1>"])
def test_a_thinned_matrix_is_evenly_spaced_across_its_pieces(op, monkeypatch):
    monkeypatch.setattr(layers, "_PIECE_VALUES", 64 * 17)
    matrix = weight(64, 100)
    text = f"(float[n,64] x) => (float[n,100] y) {{ y = {op} (x, w) }}"
    (layer,) = layers.find_layers(prepared(build(text, w=matrix if op == "MatMul" else matrix.T)))
    channels, thinned = layer.thinned(14)
    assert channels.step == 7
    np.testing.assert_array_equal(thinned[0], matrix[:, ::7])


def test_a_large_files_weights_are_read_where_they_lie(monkeypatch):
    path = saved(decoder())
    parsed = load_model(path)
    monkeypatch.setattr(load, "_MOST_PARSED_BYTES", 0)
    source = load_model(path)
    assert fingerprint(source.model) == fingerprint(parsed.model)
    assert source.model.graph.initializers["tied"].const_value.path == str(path.resolve())
    assert list(source.files) == model_files(path) == [path]


def test_a_damaged_large_file_is_named(monkeypatch):
    monkeypatch.setattr(load, "_MOST_PARSED_BYTES", 0)
    proto = decoder()
    path = saved(proto)
    content = path.read_bytes()
    for length in np.random.default_rng(0).integers(len(content) - 20, size=10):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated, or not an ONNX model"):
            load_model(path)
    proto.graph.initializer[0].dims[0] += 1
    onnx.save(proto, path)
    with pytest.raises(InputError, match="'tied' does not have"):
        load_model(path)
