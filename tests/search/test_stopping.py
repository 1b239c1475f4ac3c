"""--time-limit and --resume, on a clock that only progress moves."""

import pytest

import quantcli
from quantcli.errors import InputError
from tests.graphs import batches, run, saved, sqnr
from tests.search.test_search import fragile

DATA = batches(fragile(), 16, t=16)


@pytest.fixture
def quantize(tmp_path, monkeypatch):
    """Each item of progress takes a second. Gives the report and the labels seen."""
    now, source = [0], saved(fragile())
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr("quantcli.runtimes.target_runtime.TargetRuntime.untimed", "it is a test")

    def call(name, stop_at=None, data=DATA, **settings):
        labels = []

        def progress(items, label, total=None):
            for item in items:
                if label == stop_at:
                    raise KeyboardInterrupt
                now[0] += label not in ("Reading", "Calibrating", "Sampling", "Measuring")
                labels.append(label)
                yield item

        config = quantcli.Config(threads=1, placement="all", report=tmp_path / "r.json", **settings)
        return quantcli.quantize(source, data, tmp_path / name, config, progress=progress), labels

    return call


def test_a_search_that_runs_out_of_time_writes_its_best_model(quantize, tmp_path):
    whole, _ = quantize("whole.onnx")
    stopped, labels = quantize("stopped.onnx", time_limit=25)
    assert "Ranking layers" not in labels and stopped["steps"][-1]["outcome"] == "skipped"
    assert stopped["steps"][:2] == whole["steps"][:2] and stopped["steps"][1]["outcome"] == "kept"
    assert any("--time-limit stopped" in warning for warning in stopped["warnings"])
    assert sqnr(run(fragile(), DATA), run(tmp_path / "stopped.onnx", DATA)) > 25


def test_a_limit_that_the_check_alone_passes_is_owned_up_to(quantize):
    report, _ = quantize("q.onnx", time_limit=0.5)
    assert report["output"] and any("alone need that long" in text for text in report["warnings"])


@pytest.mark.parametrize("cut", [0, 50])
def test_a_resumed_search_skips_its_saved_work_and_writes_the_same_bytes(quantize, tmp_path, cut):
    _, whole = quantize("whole.onnx")
    with pytest.raises(KeyboardInterrupt):
        quantize("q.onnx", stop_at="Ranking layers")
    checkpoint = tmp_path / "q.onnx.checkpoint"
    checkpoint.write_bytes(checkpoint.read_bytes()[: -cut or None])
    with pytest.raises(InputError, match="Run without --resume"):
        quantize("q.onnx", data=DATA[1:], resume=True)
    _, resumed = quantize("q.onnx", resume=True)
    assert resumed.count("Judging") < whole.count("Judging") / 2 + 4
    assert (tmp_path / "q.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert not checkpoint.exists()
