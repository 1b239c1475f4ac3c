import numpy as np
import onnx_ir as ir
import pytest

import quantcli
from quantcli.errors import InputError
from tests.data.builders import graph, opened

LOOKUP = graph(
    "g (int64[n,2] x) => (float[n,2,4] y) { e = Gather(t, x) y = MatMul(e, w) }",
    t=np.ones((5, 4), np.float32),
    w=np.eye(4, dtype=np.float32),
)


def test_a_command_names_the_file_that_the_model_cannot_run(tmp_path):
    ir.save(LOOKUP, model := tmp_path / "m.onnx")
    for number, token in enumerate([0, 1, 2, 9, 3]):
        np.save(tmp_path / f"{number}.npy", [[token, 0]])
    with pytest.raises(InputError, match=r"3\.npy: the model cannot run this sample.*Gather"):
        quantcli.calibrate(model, tmp_path / "*.npy", tmp_path / "m.qcal")


def test_skipping_keeps_the_rest_of_a_batch():
    stream = opened(
        {"x": np.array([[0, 1], [9, 0], [2, 3], [4, 4]])}, LOOKUP, skip_bad=True, batch_size=3
    )
    assert [batch["x"].tolist() for batch in stream] == [[[0, 1], [2, 3]], [[4, 4]]]
    assert stream.origins == ["data[0]", "data[2]", "data[3]"]
    assert [message.split(":")[0] for message in stream.skipped] == ["data[1]"]
