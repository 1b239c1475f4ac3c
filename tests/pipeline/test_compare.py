import json

import numpy as np
import onnxruntime as ort
import pytest

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.pipeline.compare import compare
from tests.evaluation.networks import BATCHES, GRAPH, SAMPLES, classifier, quantized


@pytest.fixture
def model(tmp_path):
    return classifier(tmp_path / "float.onnx")


def scores(path):
    return ort.InferenceSession(path).run(None, {"x": SAMPLES})[0].astype(float)


def test_figures_are_those_of_default_sessions(model, tmp_path):
    other = quantized(model, tmp_path / "int8.onnx")
    report = compare(model, other, iter(BATCHES))
    wanted, found = scores(model), scores(other)
    sqnr = 10 * np.log10((wanted**2).sum() / ((wanted - found) ** 2).sum())
    assert report["quality"]["sqnr"] == pytest.approx(sqnr, abs=0.01)
    assert report["size"]["bytes"] == other.stat().st_size
    assert report["data"]["evaluation_batches"] == 3
    assert report["kernels"]["QLinearConv"] == 2
    assert report["warnings"] == []
    # That tool drops each Relu, and gives its name to the output of the Conv before it.
    errors = {row["name"]: row for row in report["layer_errors"]}
    assert errors["stem"]["tensor"] == "b"
    assert all(row["sqnr"] > 20 for row in errors.values())


def test_error_is_traced_to_the_spoiled_layer(model, tmp_path):
    spoiled = classifier(tmp_path / "spoiled.onnx", noisy="w2")
    worst = compare(model, spoiled, BATCHES)["layer_errors"][0]
    assert (worst["name"], worst["op"], worst["input_sqnr"]) == ("middle", "Conv", None)
    report = compare(model, quantized(spoiled, tmp_path / "int8.onnx"), BATCHES)
    assert report["layer_errors"][0]["name"] == "middle"
    assert "--exclude '^middle$'" in report["advice"][0]
    assert compare(model, model, BATCHES)["layer_errors"] == []


def test_accuracy(model, tmp_path):
    other = classifier(tmp_path / "other.onnx", noisy="w3")
    labels = np.argsort(-scores(model))[np.arange(24), np.arange(24) % 8]
    np.save(tmp_path / "labels.npy", labels)
    config = Config(labels=str(tmp_path / "labels.npy"))
    quality = compare(model, other, BATCHES, config)["quality"]
    assert quality["reference_accuracy"] == {"top1": 12.5, "top5": 62.5}
    places = (scores(other) > scores(other)[np.arange(24), labels, None]).sum(1)
    expected = {"top1": 100 * np.mean(places < 1), "top5": 100 * np.mean(places < 5)}
    assert quality["accuracy"] == pytest.approx(expected)
    np.save(tmp_path / "labels.npy", labels + 10)
    with pytest.raises(InputError, match="10 classes"):
        compare(model, other, BATCHES, config)


def test_labels_follow_their_files_through_a_limit(model, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for index, sample in enumerate(SAMPLES):
        np.save(folder / f"{index}.npy", sample)
    rows = [f"{index}.npy,{label}" for index, label in enumerate(scores(model).argmax(1))]
    (labels := tmp_path / "labels.csv").write_text("\n".join(reversed(rows)))
    config = Config(data=[str(folder)], labels=str(labels), limit=9)
    assert compare(model, model, config=config)["quality"]["accuracy"]["top1"] == 100


def test_a_missed_gate_still_writes_the_report(model, tmp_path):
    (code := tmp_path / "score.py").write_text("def size(i, f, q):\n    return len(q['y'])\n")
    path = tmp_path / "report.json"
    config = Config(min_sqnr=30, metric=f"{code}:size", min_metric=8, report=[str(path)])
    report = compare(model, classifier(tmp_path / "other.onnx", noisy="w1"), BATCHES, config)
    assert [gate["passed"] for gate in report["gates"]] == [False, True]
    assert not report["passed"]
    assert json.loads(path.read_text()) == report


@pytest.mark.parametrize(("old", "cause"), [("x", "same inputs"), ("y", "lacks the output 'y'")])
def test_interfaces_must_match(model, tmp_path, old, cause):
    text = GRAPH.replace(f" {old})", " z)").replace(f"({old},", "(z,").replace(f" {old} =", " z =")
    with pytest.raises(InputError, match=cause):
        compare(model, classifier(tmp_path / "other.onnx", text=text), BATCHES)


def test_a_report_never_replaces_an_input(model, tmp_path):
    (labels := tmp_path / "labels.md").write_text("0\n" * 24)
    with pytest.raises(InputError, match="also an input"):
        compare(model, model, BATCHES, Config(labels=str(labels), report=[str(labels)]))
