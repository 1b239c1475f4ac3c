import signal
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

COMPARE = "compare model.onnx noisy.onnx --data calib"
QUANTIZE = "quantize model.onnx --data calib --effort fast -o out.onnx"


@pytest.mark.parametrize(("limit", "status"), [(-10, 0), (90, 1)])
def test_a_gate_sets_the_status_of_compare(cli, limit, status):
    outcome = cli(f"{COMPARE} --min-sqnr {limit} --report r.md")
    assert outcome.status == status
    assert ("error: missed --min-sqnr" in outcome.err) == bool(status)
    assert "--min-sqnr" in Path("r.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("keep", ["", "--keep-failed"])
def test_a_missed_gate_holds_back_the_model_but_not_the_reports(cli, keep):
    assert cli(f"{QUANTIZE} --min-sqnr 150 {keep}").status == 1
    assert Path("out.onnx").exists() == bool(keep)
    assert Path("out.report.json").exists() and Path("out.report.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("quantise model.onnx", "quantise"),
        ("quantize model.onnx", "--output"),
        (f"{COMPARE} --min-snr 3", "--min-sqnr"),
        ("bench model.onnx --runs 0", "--runs"),
    ],
)
def test_bad_usage(cli, line, message):
    status, out, err = cli(line)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect absent.onnx", "absent.onnx"),
        ("inspect cut.onnx", "cut.onnx"),
        ("bench pointer.onnx", "LFS"),
        ("compare model.onnx noisy.onnx --data empty", "no samples"),
        (f"{COMPARE} --report r.pdf", "r.pdf"),
        (f"{QUANTIZE} --method entrpy", "Did you mean 'entropy'?"),
        (f"{QUANTIZE} --config absent.toml", "absent.toml"),
        (f"{QUANTIZE} -o ''", "empty"),
        (f"{QUANTIZE} -o model.onnx", "also an input"),
        (f"{QUANTIZE} --config my.toml -o my.toml", "also an input"),
        ("quantize cut.onnx --data calib -o out.onnx", "cut.onnx"),
        ("quantize model.onnx -o out.onnx", "--data"),
        ("quantize model.onnx --calibration noisy.onnx -o out.onnx", "noisy.onnx"),
        ("calibrate model.onnx --data empty -o s.qcal", "no samples"),
        ("merge absent.qcal absent2.qcal -o s.qcal", "absent.qcal"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(cli, project, line, message):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:2000])
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("out.onnx").write_text("an earlier output")
    Path("my.toml").write_text("seed = 1")
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in project.glob("*.*")}
    status, out, err = cli(line)
    assert (status, out) == (2, "")
    assert err.startswith("error: ") and message in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in project.glob("*.*")} == before


@pytest.mark.parametrize("debug", ["", "1"])
@pytest.mark.parametrize("error", [KeyError("k"), EOFError(), MemoryError(), SystemExit(1)])
def test_a_fault_has_a_traceback_only_on_request(cli, monkeypatch, error, debug):
    monkeypatch.setattr("quantcli.pipeline.inspect.inspect", Mock(side_effect=error))
    monkeypatch.setenv("QUANTCLI_DEBUG", debug)
    status, out, err = cli("inspect model.onnx")
    assert (status, out) == (3, "")
    assert "error: " in err and ("Traceback" in err) == bool(debug)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unwinds_and_leaves_nothing_behind(project, monkeypatch, stop):
    Path("slow.py").write_text(
        "import time\n"
        "def score(*_):\n"
        "    try:\n"
        "        print('waiting', flush=True)\n"
        "        time.sleep(60)\n"
        "    finally:\n"
        "        print('unwound')\n"
    )
    monkeypatch.setenv("TMPDIR", str(project))
    before = set(project.iterdir())
    with subprocess.Popen(
        ["quantcli", *QUANTIZE.split(), "--metric", "slow.py:score"],
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits an ignored SIGINT, and one under nohup an ignored SIGHUP.
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline() == "waiting\n"
        process.send_signal(stop)
        assert process.stderr.read().split() == ["unwound", "Interrupted."]
    assert process.returncode == 130
    assert set(project.iterdir()) == before
