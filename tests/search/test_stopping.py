"""--time-limit and --resume, on a clock that only progress moves."""

import math

import pytest

import quantcli
from quantcli.errors import InputError
from quantcli.pipeline.time_limit import search_budget
from quantcli.search.countdown import TimeBudget
from tests.graphs import batches, run, saved, sqnr
from tests.search.test_search import fragile

DATA = batches(fragile(), 16, t=16)


@pytest.fixture
def quantize(tmp_path, monkeypatch):
    """Each item of progress takes a second. Gives the report and the labels seen."""
    now, source = [0], saved(fragile())
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr("quantcli.runtimes.target_runtime.TargetRuntime.untimed", "it is a test")

    def call(name, stop_at=None, data=DATA, eval_data=None, **settings):
        labels = []

        def progress(items, label, total=None):
            for item in items:
                if label == stop_at:
                    raise KeyboardInterrupt
                now[0] += label not in ("Reading", "Calibrating", "Sampling", "Measuring")
                labels.append(label)
                yield item

        config = quantcli.Config(threads=1, placement="all", report=tmp_path / "r.json", **settings)
        report = quantcli.quantize(
            source, data, tmp_path / name, config, eval_data=eval_data, progress=progress
        )
        return report, labels

    call.now = now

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


def test_a_large_eval_set_is_judged_only_for_as_long_as_the_limit_allows(quantize):
    def slow_batches():
        for batch in batches(fragile(), 500, seed=1):
            quantize.now[0] += 1
            yield batch

    report, _ = quantize("q.onnx", eval_data=slow_batches(), time_limit=40, effort="fast")
    assert quantize.now[0] <= 40 and 20 < report["data"]["evaluation_batches"] < 40
    assert any("left time for only the first" in text for text in report["warnings"])


def test_the_check_is_given_time_but_at_most_half_the_limit_for_its_batches():
    times = {"opening": 3, "a_batch": 1, "judged": 8}
    assert search_budget(100, 1000, checked=20, **times) == TimeBudget(1065, 8, 35)
    assert search_budget(100, 1000, checked=900, **times).end == 1035
    assert search_budget(None, 1000, checked=900, **times) == TimeBudget(math.inf, 8, 915)


def test_an_empty_checkpoint_starts_anew_with_a_note(quantize, tmp_path):
    (tmp_path / "q.onnx.checkpoint").touch()
    report, _ = quantize("q.onnx", resume=True, time_limit=10)
    assert any("began anew" in note for note in report["data"]["notes"])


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
