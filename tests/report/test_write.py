from pathlib import Path

import pytest

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.report.write import report_paths, write_reports
from tests.report.records import quantization, record


@pytest.mark.parametrize(
    ("command", "output", "stem"),
    [("quantize", "a/m.int8.onnx", "a/m.int8.report"), ("calibrate", "s.qcal", "s.calibration")],
)
def test_default_reports_lie_beside_the_output(command, output, stem):
    paths = report_paths(Config(), Path(output), command)
    assert paths == [Path(f"{stem}.json"), Path(f"{stem}.html")]


def test_named_reports_replace_the_defaults():
    assert report_paths(Config(report="r.md"), Path("m.onnx"), "quantize") == [Path("r.md")]


def test_an_unknown_suffix_is_refused():
    with pytest.raises(InputError, match=r"r\.pdf.*\.json, \.html or \.md"):
        report_paths(Config(report="r.pdf"), None, "compare")


@pytest.mark.parametrize("suffix", [".json", ".html", ".md"])
@pytest.mark.parametrize("report", [record("inspect"), quantization()], ids=["bare", "full"])
def test_one_record_always_gives_the_same_bytes(tmp_path, report, suffix):
    paths = [tmp_path / "new" / f"{name}{suffix}" for name in "ab"]
    write_reports(report, paths)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert report["command"].encode() in paths[0].read_bytes()
