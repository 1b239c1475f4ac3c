import json

import numpy as np
import onnxruntime as ort
import pytest

import quantcli
from quantcli.calibration.qcal import read_qcal
from tests.calibration.builders import assert_same
from tests.calibration.network import BATCHES, MODEL, PROTO, calibrate
from tests.graphs import build, on_integers, run, saved


def test_the_report_and_the_file_hold_exact_extremes(tmp_path):
    report = quantcli.calibrate(MODEL, BATCHES, tmp_path / "s.qcal")
    x = np.concatenate([batch["x"] for batch in BATCHES])
    (y,) = run(PROTO, BATCHES)
    tensors = report["tensors"]
    assert [tensors["x"][key] for key in ("min", "max", "batches")] == [x.min(), x.max(), 10]
    assert (tensors["y"]["min"], tensors["y"]["max"]) == pytest.approx((y.min(), y.max()), 1e-5)
    assert read_qcal(tmp_path / "s.qcal").tensors["b"].high == tensors["b"]["max"]
    assert json.loads((tmp_path / "s.calibration.json").read_text())["tensors"] == tensors
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("threads", [None, 1, 2])
def test_the_bytes_do_not_depend_on_threads_or_on_a_reused_array(tmp_path, threads):
    data = BATCHES[::3]

    def refilled():
        x = np.empty_like(data[0]["x"])
        for batch in data:
            x[:] = batch["x"]
            yield {"x": x}

    calibrate(tmp_path / "a.qcal", data)
    calibrate(tmp_path / "b.qcal", refilled(), threads=threads)
    assert (tmp_path / "a.qcal").read_bytes() == (tmp_path / "b.qcal").read_bytes()


def test_a_branch_that_never_ran_gets_no_range(tmp_path):
    model = build(
        """(float[n,4] x, bool c) => (float[n,4] y) { [if] y = If(c) <
            then_branch = yes () => (float[n,4] t) { p = Abs(x)  t = MatMul(p, w) },
            else_branch = no () => (float[n,4] e) { q = Neg(x)  e = MatMul(q, w) }> }""",
        w=(4, 4),
    )
    batch = {"x": np.float32([[1, -2, 3, -4]]), "c": np.array(True)}
    report = calibrate(tmp_path / "s.qcal", [batch], saved(model))
    assert report["tensors"]["if/then_branch/p"]["max"] == 4
    assert "if/else_branch/q" not in report["tensors"]
    assert any("never ran" in warning for warning in report["warnings"])


def test_a_memory_limit_changes_no_more_than_rounding(tmp_path):
    whole = calibrate(tmp_path / "whole.qcal")["tensors"]
    cut = calibrate(tmp_path / "a.qcal", memory_limit=0.001)["tensors"]
    calibrate(tmp_path / "b.qcal", memory_limit=100)
    assert_same(read_qcal(tmp_path / "a.qcal"), read_qcal(tmp_path / "b.qcal"), sums=0)
    assert cut.keys() == whole.keys()
    for name, tensor in cut.items():
        for key in ("min", "max", "batches"):
            assert tensor[key] == pytest.approx(whole[name][key], 1e-5)


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_quantize_takes_a_memory_limit(effort):
    result = on_integers(MODEL, BATCHES, effort=effort, memory_limit=0.001)
    assert "int8" in result.precisions.values()
    assert result.sqnr() > 25


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_a_missing_provider_is_an_error(tmp_path, monkeypatch, memory_limit):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(quantcli.InputError, match="onnxruntime-gpu"):
        calibrate(tmp_path / "s.qcal", provider="cuda", memory_limit=memory_limit)
    assert not list(tmp_path.iterdir())


def test_a_batch_that_cannot_run_stops_the_run(tmp_path):
    model = saved(
        build("(float[n,k] x) => (float[n,3] y) { a = Abs(x) y = MatMul(a, w) }", w=(4, 3))
    )
    data = [{"x": np.ones((1, width), np.float32)} for width in (4, 4, 5, 4, 4, 4)]
    with pytest.raises(quantcli.InputError, match=r"\[1, 5\]"):
        calibrate(tmp_path / "s.qcal", data, model)
    assert not (tmp_path / "s.qcal").exists()
