import re
import shlex
from pathlib import Path

import pytest

from tests.report.documents import valid_report

QUANTIZE = "quantize model.onnx --effort fast --placement all -o out.onnx"


@pytest.fixture
def report_of(cli):
    def run(line):
        status, out, err = cli(line.replace(" ", " --json ", 1))
        assert status == 0, err
        return valid_report(out)

    return run


@pytest.mark.parametrize(
    ("line", "key", "summary"),
    [
        (f"{QUANTIZE} --data calib", "layers", "Wrote out.onnx"),
        ("calibrate model.onnx --data calib -o s.qcal", "tensors", "Wrote s.qcal"),
        ("compare model.onnx noisy.onnx --data calib", "layer_errors", "Where error enters"),
        ("bench model.onnx noisy.onnx --runs 3", "benchmarks", "Time by operator: noisy.onnx"),
        ("inspect model.onnx", "structure", "n x 3 x 8 x 8"),
    ],
)
def test_every_view_of_a_command(cli, report_of, line, key, summary):
    report = report_of(f"{line} --report r.json --report r.html --report r.md")
    assert report["command"] == line.split()[0] and report[key]
    assert valid_report(Path("r.json").read_text()) == report
    for view in ("r.html", "r.md"):
        assert f"quantcli {report['command']}" in Path(view).read_text(encoding="utf-8")
    assert summary in cli(line).out


def test_statistics_are_merged_inspected_and_quantized(cli, report_of):
    for part in (0, 1):
        report_of(f"calibrate model.onnx --data calib/{part}*.npz -o {part}.qcal")
    assert report_of("merge 0.qcal 1.qcal -o all.qcal")["tensors"]["x"]["batches"] == 12
    assert Path("all.calibration.html").exists()
    assert report_of("inspect all.qcal")["statistics"]["batches"] == 12
    assert re.search(r"Tensor +Min +Max +Range +Clipped", cli("inspect all.qcal").out)
    assert report_of(f"{QUANTIZE} --calibration all.qcal")["output"] == "out.onnx"


def test_inspect_lists_the_names_that_patterns_match(cli):
    assert re.search(r"middle +w2 +float32", cli("inspect model.onnx").out)


def test_quantize_scores_labels_on_the_evaluation_data(cli):
    Path("labels.txt").write_text("1\n" * 24)
    status, out, _ = cli(f"{QUANTIZE} --data calib --eval-data calib --labels labels.txt")
    assert status == 0 and re.search(r"Accuracy .* top-1, from", out)


def test_the_flag_that_compare_offers_leaves_that_layer_in_float(cli, report_of):
    report_of(f"{QUANTIZE} --data calib")
    table = cli("compare model.onnx out.onnx --data calib").out.partition("Where error enters")[2]
    flag = re.search("--exclude .*", table)[0]
    layers = report_of(f"{QUANTIZE} --data calib {flag}")["layers"]
    assert [f"^{x['name']}$" for x in layers if x["precision"] == "float32"] == shlex.split(flag)[
        1:
    ]


def test_config_rules_apply_in_order_and_flags_win(report_of):
    Path("quantcli.toml").write_text(
        """
        data = "calib"
        effort = "thorough"
        rules = [
            { pattern = "stem|head", precision = "float32" },
            { pattern = "head", precision = "int8" },
            { pattern = "no-such-layer", method = "mse" },
        ]
        """
    )
    report = report_of(f"{QUANTIZE} --config quantcli.toml")
    assert report["settings"]["effort"] == "fast"
    precisions = {layer["name"]: layer["precision"] for layer in report["layers"]}
    assert precisions == {"stem": "float32", "middle": "int8", "head": "int8"}
    assert any("no-such-layer" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    "words",
    [
        "model.onnx --data calib/00.npz calib/01.npz",
        "--data calib/00.npz calib/01.npz model.onnx",
        "--data=calib/00.npz calib/01.npz -- model.onnx",
    ],
)
def test_a_glob_that_the_shell_expanded_is_all_data(report_of, words):
    report = report_of(f"bench --runs 2 {words}")
    assert report["settings"]["data"] == ["calib/00.npz", "calib/01.npz"]
    assert len(report["benchmarks"]) == 1
