"""A folder gets all that a file gets, and loads wherever its source did."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import quantcli
from quantcli import Config, InputError
from quantcli.calibration import checkpoint
from quantcli.pipeline.bench import bench
from quantcli.pipeline.inspect import inspect
from tests.data.builders import written
from tests.evaluation.networks import SAMPLES, classifier
from tests.graphs import build
from tests.pipeline.subjects.builders import export, prompts

FAST = Config(effort="fast")
GRAPHS = {
    "first/model.onnx": "(float[n,64] x) => (float[n,64] h) { h = MatMul(x, w) }",
    # Its inputs include those of the next, so only the files' digests tell their feeds apart.
    "second/model.onnx": "(float[n,64] h, float[1] t) => (float[n,64] y) "
    "{ p = MatMul(h, w) y = Add(p, t) }",
    "unused/model.onnx": "(float[n,64] h) => (float[n,64] z) { z = MatMul(h, w) }",
}
PROGRAM = """
import numpy as np, onnxruntime as ort
first, second = (ort.InferenceSession(f"m/{name}/model.onnx") for name in ("first", "second"))
for x in np.random.default_rng(0).normal(size=(40, 2, 64)).astype("f"):
    second.run(None, {"h": first.run(None, {"x": x})[0], "t": np.ones(1, "f")})
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quantcli.evaluation.latency._SECONDS", 0)
    prompts(tmp_path)


def names(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in files}


def separate_graphs():
    for name, text in GRAPHS.items():
        written(Path("m", name), build(text, w=(64, 64)).SerializeToString())
    written(Path("m/first/model_fp16.onnx"), "another form of a graph")
    written(Path("m/scheduler/scheduler_config.json"), {})


def test_every_companion_is_copied_but_for_weights_and_the_users_data():
    classifier(written(Path("m/onnx/voice.onnx"), ""))
    kept = {"onnx/voice.onnx.json", "vocab.txt", "tags.csv", "voices/a.bin", "mel_filters.npz"}
    kept |= {"2_Dense/model.safetensors"}
    left_out = {"model.safetensors", "openvino/openvino_model.bin", "photos/cat.jpg"}
    left_out |= {"mine/notes.txt", "old.report.json", ".git/config"}
    for name in kept | left_out:
        written(Path("m", name), "x")
    written(Path("m/old.report.json"), {"format_version": 1, "command": "quantize"})
    written(Path("m/modules.json"), json.dumps([{"path": ""}, {"path": "2_Dense"}]))
    np.savez("m/mine/batch.npz", x=SAMPLES)
    report = quantcli.quantize("m", "m/mine", "out", FAST)
    assert names("out") == kept | {"onnx/voice.onnx", "modules.json"}
    notes = " ".join(report["data"]["notes"])
    assert all(name in notes for name in ("model.safetensors", "cat.jpg", "mine/batch.npz"))


def test_graphs_that_no_loop_knows_need_no_data_for_their_weights():
    separate_graphs()
    report = quantcli.quantize("m", None, "out", Config(mode="weights"))
    assert names("out") == {*GRAPHS, "scheduler/scheduler_config.json"}
    assert report["size"]["bytes"] == sum(Path("out", name).stat().st_size for name in GRAPHS)
    assert report["size"]["bytes"] < 0.4 * report["size"]["reference_bytes"]
    assert {layer["graph"] for layer in inspect("out")["layers"]} == set(GRAPHS)
    timed = bench(["m", "out"], runs=1)["benchmarks"]
    assert [x["model"]["path"] for x in timed] == [f"{m}/{g}" for g in GRAPHS for m in ("m", "out")]
    with pytest.raises(InputError, match="quantcli record"):
        quantcli.quantize("m", {"x": SAMPLES}, "out")
    with pytest.raises(InputError, match="feeds: no such file"):
        quantcli.quantize("m", "feeds", "out")


def record_feeds():
    program = [sys.executable, "-c", PROGRAM]
    command = [sys.executable, "-m", "quantcli", "record", "-o", "feeds", *program]
    subprocess.run(command, check=True)


def test_with_a_recording_each_graph_is_judged_on_its_own_feeds():
    separate_graphs()
    record_feeds()
    report = quantcli.quantize("m", "feeds", "out", Config(effort="fast", placement="all"))
    precisions = {layer["graph"]: layer["precision"] for layer in report["layers"]}
    assert list(precisions.values()) == ["int8", "int8", "int8-block"]
    assert report["verdict"] == "unverified"  # nothing ran the third
    assert "no run of unused/model.onnx" in report["task"]["caveats"][0]
    assert "not judged together" in report["task"]["caveats"][-1]
    assert report["task"]["score"] > 90
    assert report["quality"]["outputs"].keys() == {"first/model.onnx:h", "second/model.onnx:y"}

    gated = quantcli.compare("m", "out", "feeds", Config(min_score=50, max_size=1))
    assert [gate["passed"] for gate in gated["gates"]] == [False, True]

    ruined = build(GRAPHS["second/model.onnx"].replace("Add(p, t)", "Sub(t, p)"), w=(64, 64))
    onnx.save(ruined, "out/second/model.onnx")
    compared = quantcli.compare("m", "out", "feeds")
    assert compared["verdict"] == "broken"
    assert compared["layer_errors"][0]["graph"] == "second/model.onnx"


def test_a_graph_that_never_ran_takes_no_part_in_the_speed(monkeypatch):
    separate_graphs()
    record_feeds()
    quantcli.quantize("m", None, "out", Config(mode="weights"))
    times = iter([(2, 1), (4, 1), (100, 200)])

    def scripted(*_):
        before, after = next(times)
        return {"speedup": before / after, "reference_ms": before, "ms": after, "runs": 9}

    monkeypatch.setattr("quantcli.pipeline.speed.measure_speed", scripted)
    assert quantcli.compare("m", "out", "feeds")["speed"]["speedup"] == 3


@pytest.mark.parametrize("layout", ["merged", "split"])
def test_an_export_gets_a_frontier_and_a_layer_trace(layout):
    config = Config(mode="static", placement="all", min_sqnr=60, keep_failed=True)
    report = quantcli.quantize(export(Path("m"), layout), "prompts.txt", "out", config)
    assert {point["graph"] for point in report["frontier"]} == {
        x["graph"] for x in report["layers"]
    }
    quantcli.quantize("m", "prompts.txt", "out", Config(weights="int4", effort="fast"))
    traced = quantcli.compare("m", "out", "prompts.txt")["layer_errors"]
    assert {row["graph"].split("_")[0] for row in traced} == {"encoder", "decoder"}
    assert any(row["op"] == "MatMul" for row in traced if row["graph"].startswith("decoder"))


def test_an_export_takes_shapes():
    config = Config(effort="fast", shape={"b": "1"})
    quantcli.quantize(export(Path("m"), "split"), "prompts.txt", "out", config)
    for file in Path("out").glob("*.onnx"):
        assert onnx.load(file).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    with pytest.raises(InputError, match="--shape nonesuch: no graph has"):
        quantcli.quantize("m", "prompts.txt", "out", Config(shape={"nonesuch": "1"}))


def test_an_export_resumes_its_calibration(monkeypatch):
    monkeypatch.setattr(checkpoint, "_FEWEST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    totals = []

    def stopping(items, label, total=None):
        totals.append(total)
        for count, item in enumerate(items):
            if len(totals) == 2 and count == 20:  # in the decoder
                raise KeyboardInterrupt
            yield item

    with pytest.raises(KeyboardInterrupt):
        quantcli.calibrate(export(Path("m")), "prompts.txt", "stats", progress=stopping)
    assert not Path("stats").exists()
    report = quantcli.calibrate("m", "prompts.txt", "stats", Config(resume=True))
    assert sum(note.startswith("Resumed after") for note in report["data"]["notes"]) == 2
    quantcli.calibrate("m", "prompts.txt", "unbroken")
    assert all(
        x.read_bytes() == Path("unbroken", x.name).read_bytes() for x in Path("stats").iterdir()
    )
    assert not list(Path().glob("*.checkpoint"))


def test_a_folder_that_cannot_be_read_is_named(monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied")

    export(Path("m"))
    with monkeypatch.context() as locked:  # a mode would not stop root
        locked.setattr(Path, "iterdir", denied)
        locked.setattr(Path, "is_file", denied)
        with pytest.raises(InputError, match="m: cannot be read"):
            inspect("m")
