import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnx_ir as ir
import pytest

from quantcli import InputError
from quantcli.errors import UnknownOperatorError
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.custom_ops import custom_ops


def model_with(operator):
    text = f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>
    graph (float[2] x) => (float[2] low, float[2] high) {{ low, high = {operator}(x) }}"""
    return ir.from_proto(onnx.parser.parse_model(text))


@pytest.mark.parametrize("attempt", [OnnxRuntime.open, OnnxRuntime.kernels])
@pytest.mark.parametrize(
    ("operator", "named"), [("ai.onnx.contrib.NegPos", "ai.onnx.contrib:NegPos"), ("Odd", "Odd")]
)
def test_an_unknown_operator_is_named(attempt, operator, named):
    with pytest.raises(UnknownOperatorError, match=f"^m: .* operator {named} .*--custom-ops"):
        attempt(OnnxRuntime("m"), model_with(operator))


def test_a_broken_model_is_blamed_neither_on_an_operator_nor_on_tmpdir():
    with pytest.raises(InputError, match="cannot load it") as caught:
        OnnxRuntime("m").kernels(model_with("Relu"))
    assert type(caught.value) is InputError


def test_a_library_follows_its_runtime_to_threads_and_workers(monkeypatch):
    library = Path(pytest.importorskip("onnxruntime_extensions").get_library_path())
    model = model_with("ai.onnx.contrib.NegPos")
    monkeypatch.chdir(library.parent)
    with custom_ops([library.name, library]):
        runtime = pickle.loads(pickle.dumps(OnnxRuntime("m")))
    with ThreadPoolExecutor(1) as pool:
        session = pool.submit(runtime.kernels, model).result().session
    found = session.run({"x": np.float32([1, -2])})
    assert (found["low"].tolist(), found["high"].tolist()) == ([0, -2], [1, 0])
    with pytest.raises(UnknownOperatorError):
        OnnxRuntime("m").open(model)


@pytest.mark.parametrize(("name", "cause"), [("absent.so", "no such"), ("text.so", "cannot load")])
def test_a_bad_library_is_refused_at_once(tmp_path, name, cause):
    (tmp_path / "text.so").write_text("not a library")
    message = f"--custom-ops {re.escape(str(tmp_path / name))}: .*{cause}"
    with pytest.raises(InputError, match=message), custom_ops([tmp_path / name]):
        pass
