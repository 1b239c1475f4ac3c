import json
import re
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest

import quantcli
from quantcli import Config, InputError
from quantcli.cli import main
from quantcli.data.stream import open_batches
from quantcli.graph.load import load_model
from quantcli.pipeline.subjects.generation.decoder import last_steps
from quantcli.report_types import Report
from quantcli.runtimes.ort import OnnxRuntime
from tests.data.builders import written
from tests.evaluation.networks import SAMPLES, classifier
from tests.pipeline.subjects.builders import (
    HEAD,
    LAYOUTS,
    PROMPTS,
    TABLE,
    answer,
    export,
    prompts,
    text,
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quantcli.evaluation.latency._SECONDS", 0)
    prompts(tmp_path)


def names(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("[!.]*") if p.is_file())


def integers(path):
    tensors = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return sorted(a.tobytes() for a in tensors if a.itemsize == 1 and a.size == HEAD.size)


@pytest.mark.parametrize(
    ("layout", "inner"), [("merged", "onnx"), ("split", "."), ("cacheless", "."), ("alone", ".")]
)
def test_a_folder_comes_out_as_it_went_in(layout, inner):
    wanted = names(folder := export(Path("m"), layout, inner))
    written(folder / "model.safetensors", "weights")
    config = Config(exclude=["encode$"] * (layout != "alone"))
    report = quantcli.quantize(folder, "prompts.txt", "v1.5", config)
    msgspec.json.decode(Path("v1.5.report.json").read_bytes(), type=Report)
    assert names("v1.5") == wanted
    assert report["task"]["name"] == "generation"
    assert report["task"]["samples"] == (12 if layout == "alone" else 4)  # alone, it fits to none
    assert report["quality"]["sqnr"] > 25 and "prompt_speed" in report
    assert not [w for w in report["warnings"] if "matches no" in w or "past_key" in w]
    assert all("kernel" in x for x in report["layers"] if x["weight"].startswith("head"))
    for name in LAYOUTS[layout]:
        before, after = (onnx.load(f"{f}/{inner}/{name}.onnx").graph for f in (folder, "v1.5"))
        assert [v.name for v in (*before.input, *before.output)] == [
            v.name for v in (*after.input, *after.output)
        ]
    assert report["size"]["bytes"] < 0.7 * report["size"]["reference_bytes"]


@pytest.mark.parametrize("settings", [{"weights": "int8"}, {"mode": "static"}])
def test_shared_weights_are_rounded_once_and_stored_once(settings):
    for layout in ("split", "merged"):
        quantcli.quantize(
            export(Path(layout), layout), "prompts.txt", f"{layout}-8", Config(**settings)
        )
    first, cached = (integers(f"split-8/{name}.onnx") for name in LAYOUTS["split"][1:])
    assert first == cached == integers("merged-8/decoder_model_merged.onnx")
    assert len(first) == 2  # the table and the head


def test_a_head_that_copies_the_table_is_tied_on_both_branches():
    report = quantcli.quantize(export(Path("m"), head=TABLE.T), "prompts.txt", "out")
    assert len(integers("out/decoder_model_merged.onnx")) == 1 and report["quality"]["sqnr"] > 25


def test_the_verdict_is_on_what_is_generated():
    head = HEAD + np.random.default_rng(1).normal(0, 0.3, HEAD.shape).astype(np.float32)
    same = []
    for prompt in PROMPTS:
        tokens = answer(prompt)
        same += [answer(prompt, True, head, tokens[:n])[n] == t for n, t in enumerate(tokens)]
    labels = written(Path("labels.txt"), "\n".join(text(answer(p, head=head)) for p in PROMPTS))
    config = Config(show_samples=12, report=["r.html"], min_score=99, labels=str(labels))
    other = export(Path("other"), "split", head=head)
    report = quantcli.compare(export(Path("m")), other, "prompts.txt", config)
    assert (
        20 < report["task"]["score"] == pytest.approx(100 * np.mean(same)) and not report["passed"]
    )
    details = report["task"]["details"]
    assert (
        details["word error rate against the labels"]
        == 0
        < details["word error rate against float"]
    )
    page = re.sub("</?mark[^>]*>", "", Path("r.html").read_text())
    assert all(text(answer(PROMPTS[0], head=side)) in page for side in (HEAD, head))


def test_a_missed_gate_writes_no_folder():
    report = quantcli.quantize(export(Path("m")), "prompts.txt", "out", Config(min_speedup=99))
    assert report["output"] is None and not Path("out").exists()
    assert Path("out.report.html").exists()


def test_the_time_limit_covers_every_graph():
    report = quantcli.quantize(export(Path("m")), "prompts.txt", "out", Config(time_limit=0.001))
    assert sum("--time-limit" in warning for warning in report["warnings"]) == 2  # cut, and late
    assert not list(Path().glob("*.checkpoint"))


def test_with_no_data_nothing_is_verified():
    folder = export(Path("m"), "alone")
    written(folder / "config.json", {"n_positions": 64})
    for _ in ("built-in sentences", "random tokens"):
        report = quantcli.quantize(folder, None, "out", Config(weights="int8", max_length=64))
        assert report["verdict"] == "unverified"
        (folder / "tokenizer.json").unlink(missing_ok=True)


def test_a_decoders_file_is_timed_on_a_step_too():
    file = export(Path("m"), "alone") / "model.onnx"
    report = quantcli.quantize(file, "prompts.txt", "out.onnx", Config(weights="q8_0"))
    assert "prompt_speed" in report
    assert "prompt_speed" in quantcli.compare(file, "out.onnx", "prompts.txt")
    model = load_model(file).model
    session, prompts = (
        OnnxRuntime("").open(model),
        open_batches("prompts.txt", model, Config(), file),
    )
    prompt = next(iter(prompts))
    (step,) = last_steps(load_model(file), session, [prompt])
    np.testing.assert_allclose(
        session.run(step)["logits"], session.run(prompt)["logits"][:1, -1:], atol=1e-4
    )


def test_a_folder_with_one_model():
    written(Path("m/1_Pooling/config.json"), {})
    classifier("m/model.onnx")
    report = quantcli.quantize("m", {"x": SAMPLES}, "out", Config(effort="fast"))
    assert names("out") == ["1_Pooling/config.json", "model.onnx"] and report["output"] == "out"
    assert quantcli.compare("m", "out", {"x": SAMPLES})["quality"]["sqnr"] > 20


def test_calibrate_inspect_and_bench(capfd):
    export(Path("m"), "split")
    for line in (
        "calibrate m --data prompts.txt -o stats",
        "quantize m --calibration stats -o out",
        "inspect out --report inspect.json",
        "bench m out --runs 2 --report bench.json",
    ):
        assert main(line.split()) == 0, capfd.readouterr().err
    assert names("stats") == ["decoder_model.qcal", "encoder_model.qcal"]
    inspected, timed = (json.loads(Path(f"{n}.json").read_text()) for n in ("inspect", "bench"))
    assert {x["graph"] for x in inspected["layers"]} == {f"{n}.onnx" for n in LAYOUTS["split"]}
    phases = [(x["phase"], x["model"]["path"]) for x in timed["benchmarks"]]
    assert phases == [(p, m) for p in ("encoder", "prompt", "step") for m in ("m", "out")]
    assert "Timed 2 models" in capfd.readouterr().out


def test_what_cannot_be_driven_is_named():
    def refused(model, cause, output="out", **settings):
        with pytest.raises(InputError, match=cause):
            quantcli.quantize(model, "prompts.txt", output, Config(**settings))
        assert not Path("out").exists()

    refused(written(Path("torch/config.json"), {}).parent, "optimum-cli export")
    refused(written(Path("sd/unet/model.onnx"), "").parents[1], "unet/model.onnx.*quantcli record")
    refused(export(Path("a"), decoder_start_token_id=None), "which token the decoder starts")
    refused(export(Path("a"), eos_token_id="end"), "eos_token_id")
    refused(export(Path("a")), "holds an input", output="a")
    refused("a", "did not write", output="torch")
    refused("a", "judged by what they generate", task="ctc")
    refused("a/encoder_model.onnx", "give the export's folder", task="generation")
    Path("a/encoder_model.onnx").unlink()
    refused("a", "there is no encoder_model.onnx beside it")
