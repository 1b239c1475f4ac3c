import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from quantcli.config import Config
from quantcli.data.recordings import recorded_folder
from quantcli.data.sequences import recorded_stream
from quantcli.data.stream import open_batches
from quantcli.errors import InputError
from quantcli.folders import atomic_folder
from quantcli.graph.load import load_model
from tests.data.builders import taking
from tests.evaluation.networks import SAMPLES
from tests.graphs import build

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


START = """
import os, signal, sys, time, numpy as np, onnxruntime as ort
session = ort.InferenceSession("half.onnx")
full = lambda value: np.full((1, 4), value, np.float32)
feed = lambda value: session.run(None, {"x": full(value)})
"""


def program(body):
    """The command of a program whose model gives half of its input."""
    onnx.save(build("(float[1,4] x) => (float[1,4] y) { y = Mul(x, half) }", half=0.5), "half.onnx")
    Path("app.py").write_text(START + body)
    return f"{sys.executable} app.py"


def fed(folder):
    return [np.load(file)["x"].max() for file in sorted(Path(folder, "half").glob("*.npz"))]


def test_bound_inputs_are_kept_as_they_went_in(cli):
    app = program("""
state = ort.OrtValue.ortvalue_from_numpy(full(5))
binding = session.io_binding()
binding.bind_ortvalue_input("x", state)
binding.bind_ortvalue_output("y", state)
for _ in range(3):
    session.run_with_iobinding(binding)
for value, element_type in ((7, np.float32), (9, 1)):
    x = full(value)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
""")
    status, _, err = cli(f"record -o feeds -- {app}")
    assert status == 0 and "5 batch(es) and 1 sequence(s)" in err and "warning" not in err
    assert fed("feeds") == [5, 2.5, 1.25, 7, 9]
    stream = recorded_stream(recorded_folder("feeds", Path("half.onnx"), ["x"]))
    assert stream.feedback == {"x": "y"} and [each.frames for each in stream.sequences] == [3]
    assert [value * 4 for value in fed("feeds")] == [
        batch["x"].sum() for batch in open_batches("feeds", load_model("half.onnx").model, Config())
    ]


def test_a_record_inside_another_with_colons_in_their_paths(cli):
    app = program("feed(1); feed(2)")
    status, _, err = cli(f"record -o 09:30/outer -- quantcli record -o 09:31/inner -- {app}")
    assert status == 0 and "warning" not in err and "Error" not in err
    assert fed("09:30/outer") == fed("09:31/inner") == [1, 2]


def test_each_signal_reaches_the_program_once_and_loses_nothing():
    app = program("""
def note(number, _):
    os.write(1, b"%d\\n" % number)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1):
    signal.signal(number, note)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
feed(1); print("ready", flush=True)
time.sleep(60)
""")

    def with_default_signals():  # the tests may run under nohup, or in the background
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(
        f"quantcli record -o feeds -- {app}".split(),
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=with_default_signals,
    ) as job:
        assert job.stdout.readline() == b"ready\n"
        for send in (os.kill, os.killpg):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
                send(job.pid, number)
                assert int(job.stdout.readline()) == number
                job.send_signal(signal.SIGUSR1)  # a second copy would come before this
                assert int(job.stdout.readline()) == signal.SIGUSR1
        os.killpg(job.pid, signal.SIGHUP)
        assert job.stdout.read() == b""
    assert job.returncode == 128 + signal.SIGHUP and fed("feeds") == [1]
    assert not list(Path().glob(".quantcli-*"))


def test_a_folder_that_the_program_took_leaves_the_recording_beside_it(cli):
    app = program("feed(3); os.mkdir('feeds'); open('feeds/log.txt', 'w').write('mine')")
    status, _, err = cli(f"record -o feeds -- {app}")
    assert status == 2 and "The recording is kept in" in err and "feeds-2" in err
    assert fed("feeds-2") == [3] and Path("feeds/log.txt").read_text() == "mine"


def test_refusals_come_before_the_program_starts(cli):
    with atomic_folder(Path("quantized")) as draft:
        (draft / "model.onnx").write_text("a model")
    for output in ("quantized", "model.onnx", "model.onnx/feeds", "calib", ".", "x" * 300):
        assert cli(f"record -o {output} -- touch ran").status == 2
    assert not Path("ran").exists() and Path("quantized/model.onnx").exists()


def test_a_released_recording_opens_and_has_no_stream():
    folder = Path("feeds/model")
    folder.mkdir(parents=True)
    (folder / ".model").write_text("0" * 64)
    np.savez(folder / "0000.npz", x=SAMPLES[:1])
    Path("feeds/.quantcli.json").write_text(json.dumps({}))
    assert values("model.onnx") == [SAMPLES[:1].max()]
    assert recorded_folder("feeds", None, ["x"]) == recorded_folder(folder, None, ["x"]) == folder
    assert recorded_folder("calib", None, ["x"]) is None and recorded_stream(folder) is None
