import logging
import shutil
from types import SimpleNamespace

import pytest

import quantcli
from quantcli.algorithms import rounding_job
from quantcli.calibration import hessians, observe, segmented
from quantcli.calibration.samples import Samples
from quantcli.calibration.tap import Tap
from quantcli.graph.layers import find_layers
from quantcli.graph.load import load_model
from quantcli.pipeline import first_look
from quantcli.pipeline.first_look import criteria_of
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import share_arena, without_arena
from quantcli.search import journal
from tests.graphs import batches, build, quantized, run, saved, sqnr
from tests.pipeline.large import BLOCK_BYTES, DEPTH, count_as_large, decoder, prompts

MODEL = saved(decoder())


def quantize(output, **settings):
    config = quantcli.Config(
        weights="int4", threads=1, report=output.with_suffix(".md"), **settings
    )
    return quantcli.quantize(MODEL, prompts(6), output, config)


def counting(monkeypatch, module, name, most=None):
    """The list grows with each call. The one after `most` is interrupted."""
    calls = []
    original = getattr(module, name)

    def counted(*arguments):
        if len(calls) == most:
            raise KeyboardInterrupt
        calls.append(None)
        return original(*arguments)

    monkeypatch.setattr(module, name, counted)
    return calls


@pytest.fixture(autouse=True)
def large(monkeypatch):
    count_as_large(monkeypatch)
    monkeypatch.setattr("quantcli.pipeline.speed._SECONDS_ALONE", 0)


def test_a_large_model_is_never_opened_whole_and_the_report_says_so(tmp_path, monkeypatch, caplog):
    held = []
    open_whole = OnnxRuntime.open_whole

    def noting_weights(runtime, model):
        if not hasattr(model, "suffix"):  # a path is the written model's
            held.append(sum(x.tensor.nbytes for x in find_layers(model) if x.tensor.dtype == 1))
        return open_whole(runtime, model)

    monkeypatch.setattr(OnnxRuntime, "open_whole", noting_weights)
    factored = counting(monkeypatch, rounding_job, "factor_hessian")
    with caplog.at_level(logging.INFO, "quantcli"):
        report = quantize(tmp_path / "q.onnx")
    assert max(held) == BLOCK_BYTES
    assert len(factored) == 2 * DEPTH  # the gate and up layers share theirs
    assert report["speed"]["estimated"]
    assert "estimated from its blocks" in (tmp_path / "q.md").read_text()
    assert "of memory" in caplog.text
    steps = {step["name"]: step for step in report["steps"]}
    assert steps["gptq"]["sqnr"] > steps["nearest rounding"]["sqnr"] + 3
    assert sqnr(run(MODEL, prompts(1)), run(tmp_path / "q.onnx", prompts(1))) > 20


def test_a_resumed_run_sums_and_rounds_only_the_blocks_that_are_left(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_APART", 0)
    monkeypatch.setattr("quantcli.runtimes.target_runtime.TargetRuntime.untimed", "it is a test")
    quantize(tmp_path / "unbroken.onnx", without=["guard"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counting(patch, rounding_job, "factor_hessian", most=2 * DEPTH - 1)
        quantize(tmp_path / "q.onnx", without=["guard"])
    summed = counting(monkeypatch, hessians, "lower_gram")
    quantize(tmp_path / "q.onnx", without=["guard"], resume=True)
    assert len(summed) == 1
    assert (tmp_path / "q.onnx").read_bytes() == (tmp_path / "unbroken.onnx").read_bytes()


@pytest.mark.parametrize(("free", "purpose"), [(10**5, "scratch files"), (8 * 10**5, "the output")])
def test_a_full_disk_is_refused_before_any_work(tmp_path, monkeypatch, free, purpose):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    monkeypatch.setattr("quantcli.pipeline.build.prepare", None)
    with pytest.raises(quantcli.InputError, match=f"no room for {purpose}.*needs about.*TMPDIR"):
        quantize(tmp_path / "q.onnx")


def test_only_ranges_need_every_batch_to_be_observed(monkeypatch):
    begun = counting(monkeypatch, Samples, "begin")
    model = build("(float[n,32] x) => (float[n,8] y) { y = MatMul(x, w) }", w=(32, 8))
    quantized(model, batches(model, 24), mode="weights")
    assert len(begun) == 8
    begun.clear()
    quantized(model, batches(model, 24), mode="static")
    assert len(begun) > 8


@pytest.mark.parametrize(("enough", "looked_at"), [(10**9, 2), (1000, 1)])
def test_one_batch_of_huge_outputs_is_enough_to_tell_the_task(enough, looked_at, monkeypatch):
    seen = []

    def noting(source, batches, outputs, config):
        seen.append((len(batches), len(outputs)))
        return criteria_of(source, batches, outputs, config)

    monkeypatch.setattr(first_look, "_ENOUGH_OUTPUT_BYTES", enough)
    monkeypatch.setattr(first_look, "criteria_of", noting)
    source = load_model(MODEL)
    first_look.first_look(source, source.model, prompts(2), quantcli.Config(threads=1))
    assert seen == [(looked_at, looked_at)]


def test_the_forecast_rests_on_the_largest_of_the_first_batches():
    source = load_model(MODEL)
    given = [*prompts(1, length=16), *prompts(1, length=6)]
    look = first_look.first_look(source, source.model, given, quantcli.Config(threads=1))
    assert look.float_run.output_bytes == 2 * 16 * 1200 * 4


def test_a_segment_is_sampled_before_the_next_one_runs(monkeypatch):
    monkeypatch.setattr(observe, "available_cores", lambda: 4)
    monkeypatch.setattr(segmented, "_FEWEST_TENSORS", 2)
    model = load_model(MODEL).model
    samples = Samples(find_layers(model), batches=1, limit=1e9, seed=0)
    segments_run = counting(monkeypatch, Tap, "run")
    when_sampled = []
    monkeypatch.setattr(Samples, "__call__", lambda *_: when_sampled.append(len(segments_run)))
    observe.Observe("model", quantcli.Config())(model, (), [(0, "", prompts(1)[0])], samples)
    assert len(set(when_sampled)) >= DEPTH


def test_the_segments_of_a_large_model_keep_no_arena(monkeypatch):
    model = load_model(MODEL).model
    runtime = OnnxRuntime("model")
    assert runtime.for_segments_of(model).changes == (without_arena,)
    monkeypatch.undo()
    assert runtime.for_segments_of(model).changes == (share_arena,)
