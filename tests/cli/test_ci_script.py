"""The script that docs/ci.md shows, run as it stands there."""

import subprocess
from pathlib import Path

from tests.report.documents import example, valid_report


def test_the_script_passes_a_good_model_and_fails_a_bad_one(monkeypatch):
    Path("quantize.sh").write_text(example("ci.md", "sh"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    command = ["sh", "quantize.sh", "model.onnx", "calib", "--effort", "fast"]
    out = Path("build/quantized")

    for limit, passed in (("10", True), ("150", False)):
        monkeypatch.setenv("MIN_SQNR", limit)
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == (0 if passed else 1), done.stderr
        assert (out / "int8.onnx").exists() == passed
        assert valid_report((out / "report.json").read_text())["passed"] == passed
        assert Path("summary.md").read_bytes().endswith((out / "report.md").read_bytes())
    assert "See build/quantized/report.html" in done.stderr
