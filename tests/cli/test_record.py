import sys
from pathlib import Path

import numpy as np
import pytest

from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.errors import InputError
from quantcli.graph.load import load_model
from tests.data.builders import taking
from tests.evaluation.networks import SAMPLES

APP = f"""
import os, sys, numpy as np, onnxruntime as ort
first = ort.InferenceSession("model.onnx")
second = ort.InferenceSession(open("noisy.onnx", "rb").read())
x = np.zeros({(1, *SAMPLES.shape[1:])}, np.float32)
for step in range(40):
    x[:] = step
    first.run(None, input_feed={{"x": x}})
binding = second.io_binding()
binding.bind_cpu_input("x", x - 100)
binding.bind_output(second.get_outputs()[0].name)
second.run_with_iobinding(binding)
print("done", sys.argv[1:], os.environ["CUSTOMIZED"], flush=True)
os._exit(7)
"""


def values(model):
    stream = open_batches("feeds", load_model(model).model, Config(), model)
    return [batch["x"].max() for batch in stream]


def test_a_seeded_sample_is_kept_and_each_model_finds_its_own(cli, monkeypatch):
    Path("app.py").write_text(APP)
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'yes'")
    monkeypatch.setenv("PYTHONPATH", "site")
    line = f"record -o feeds --limit 6 -- {sys.executable} app.py --limit 1"
    status, out, _ = cli(line)
    assert (status, out) == (7, "done ['--limit', '1'] yes\n")
    assert sorted(path.name for path in Path("feeds").glob("*/")) == ["model", "model-2"]
    kept = values("model.onnx")
    assert len(kept) == 6 and kept == sorted(set(kept)) and 5 < np.mean(kept) < 34
    assert values("noisy.onnx") == [-61]
    with pytest.raises(InputError, match="none of its recordings"):
        open_batches("feeds", taking("float[n] z"), Config())
    with pytest.raises(InputError, match="all suit the model"):
        open_batches("feeds", load_model("model.onnx").model, Config())
    cli(line)
    assert values("model.onnx") == kept


def test_a_program_that_runs_no_model(cli):
    status, _, err = cli("record -o feeds -- sh -c 'kill -TERM $$'")
    assert status == 143 and "Nothing was recorded" in err and not Path("feeds").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [("-o feeds -- ./absent", "cannot be run"), ("-o calib -- true", "did not write")],
)
def test_bad_usage(cli, line, cause):
    status, _, err = cli(f"record {line}")
    assert status == 2 and cause in err
