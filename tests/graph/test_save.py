import errno
import os
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from quantcli import InputError
from quantcli.graph.load import load_model
from quantcli.graph.save import save_model
from quantcli.graph.storage import converted, row_chunks, spill, stored
from tests.graphs import batches, build, run, saved, weight

TEXT = """(float[n,50] x, bool flag) => (float[n,50] y) {
    p = Gemm(x, w, b)
    y = If(flag) <
        then_branch = yes () => (float[n,50] t) { t = MatMul(p, inner) },
        else_branch = no () => (float[n,50] e) {
            c = Constant <value = float {0}> () e = MatMul(p, c)
        }>
}"""


def branching(seed=0):
    """Large tensors in the main graph, in a subgraph and in an attribute."""
    model = build(TEXT, w=weight(50, 50, seed=seed), b=(50,))
    yes, no = (attribute.g for attribute in model.graph.node[1].attribute)
    yes.initializer.append(onnx.numpy_helper.from_array(weight(50, 50, seed=5), "inner"))
    no.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(weight(50, 50, seed=6)))
    return model


def save(path, seed=0, **options):
    save_model(load_model(saved(branching(seed))).model, path, **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(params=[False, True], ids=["inline", "external"])
def external(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("quantcli.graph.save.MAX_INLINE_BYTES", 1000)
    return request.param


def test_a_saved_model_gives_the_same_answers(tmp_path, external):
    save(tmp_path / "new" / "out.onnx")
    assert len(contents(tmp_path / "new")) == 1 + external
    onnx.checker.check_model(tmp_path / "new" / "out.onnx")
    data = batches(branching())
    np.testing.assert_array_equal(run(tmp_path / "new" / "out.onnx", data), run(branching(), data))


def test_saving_again_gives_the_same_files_and_drops_stale_data(tmp_path, external):
    save(tmp_path / "out.onnx")
    first = contents(tmp_path)
    save(tmp_path / "out.onnx", seed=1)
    save(tmp_path / "out.onnx")
    assert contents(tmp_path) == first


def test_data_that_an_input_needs_is_kept(tmp_path, external):
    needed = tmp_path / "out.onnx.0123456789ab.data"
    needed.write_bytes(b"weights")
    save(tmp_path / "out.onnx", keep=(needed,))
    assert needed.exists()


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_output(tmp_path, external, monkeypatch, failure):
    save(tmp_path / "out.onnx")
    before, outcomes = contents(tmp_path), [failure, None][: 1 + external]

    def fail_at_the_model(_):
        if error := outcomes.pop():
            raise error

    monkeypatch.setattr(os, "fsync", fail_at_the_model)
    with pytest.raises((InputError, KeyboardInterrupt)):
        save(tmp_path / "out.onnx", seed=1)
    assert contents(tmp_path) == before


def test_large_tensors_are_read_and_converted_in_slices(monkeypatch):
    monkeypatch.setattr("quantcli.graph.storage._CHUNK_BYTES", 5000)
    array = weight(70, 50)
    chunks = list(row_chunks(stored(array)))
    assert [len(chunk) for chunk in chunks] == [25, 25, 20]
    np.testing.assert_array_equal(np.concatenate(chunks), array)
    half = converted(stored(array), ir.DataType.FLOAT16)
    np.testing.assert_array_equal(half.numpy(), np.float16(array))


def test_a_scratch_file_goes_with_its_tensor():
    tensor = spill([b"abcd"], ir.DataType.UINT8, [4])
    path = Path(tensor.path)
    assert path.read_bytes() == b"abcd"
    del tensor
    assert not path.exists()
