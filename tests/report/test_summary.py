import pytest

from quantcli.report import gain, summary, verdict
from quantcli.report.figures import figures
from quantcli.report.tables import errors
from tests.report.records import gate, part, quantization

MISSED = {"passed": False, "gates": [gate(12)]}
NO_FASTER = {"speedup": 1.0, "reference_ms": 4, "ms": 4, "runs": 9, "operators": {"LSTM": 0.8}}
LITTLE_SMALLER = {"reference_bytes": 1000, "bytes": 900, "float_bytes": 850}


def lines(report):
    return [line.text for line in summary.opening(report)]


def figure(report, label):
    return next((figure for figure in figures(report) if figure.label == label), None)


@pytest.mark.parametrize(("parts", "first"), [({}, "Good: 99.5%"), (MISSED, "Missed --min-sqnr")])
def test_a_run_that_missed_a_gate_does_not_begin_good(parts, first):
    opening = lines(quantization(**parts))
    assert opening[0].startswith(first)
    assert sum(line.startswith("Good") for line in opening) == 1


def test_an_unsettled_verdict_says_what_is_sure_and_how_many_more_samples_to_give():
    report = quantization(verdict="unverified")
    report["task"] |= {"sure": "not broken", "samples_needed": 1500}
    assert lines(report)[0].startswith("Unverified, but not broken: 99.5% same top-1")
    assert "1,300 more" in verdict.more_samples(report)


def test_the_part_that_decided_is_named_and_the_main_answer_is_kept():
    report = quantization(verdict="broken")
    report["task"]["decided_by"] = 2
    report["task"]["parts"] = [
        part("logits", "boxes matched", 99.5, "good"),
        part("boxes", "boxes matched", 99.5, "good", [0, 1, 2, 3]),
        part("boxes", "keypoints kept", 12, "broken", [4, 5, 6]),
    ]
    wanted = "12% keypoints kept in channels 4 to 6 of boxes"
    assert lines(report)[0] == f"Broken: {wanted} (10% to 14% on 200 samples)"
    assert wanted in verdict.warning(report)
    report["task"]["samples_needed"] = 500  # for the main answer
    assert verdict.more_samples(report) is None
    assert "99.5% same top-1" in figure(report, "Task").detail
    assert [(row[2], row[-1]) for row in errors.parts(report).rows] == [
        ("boxes matched", "logits, channels 0 to 3 of boxes"),
        ("keypoints kept", "channels 4 to 6 of boxes"),
    ]


def test_many_outputs_that_are_judged_together_take_one_short_row():
    report = quantization()
    caches = [part(f"key.{layer}", "of the signal kept", 95, "good") for layer in range(30)]
    report["task"]["parts"] = [part("logits", "same next token", 99, "good"), *caches]
    outputs = [row[-1] for row in errors.parts(report).rows]
    assert outputs == ["logits", "key.0, key.1, key.2 and 27 more"]


def test_no_faster_and_little_smaller_is_not_worth_it_and_that_is_said_once():
    report = quantization(speed=NO_FASTER, size=LITTLE_SMALLER, verdict="degraded")
    report["warnings"] = [verdict.warning(report), *gain.warnings(report), "Few batches."]
    assert lines(report)[1] == (
        "Not worth quantizing: it is no faster and little smaller. 4 of 5 layers run on integer "
        "kernels, and the time goes to LSTM 80%."
    )
    assert len(report["warnings"]) == 4
    assert summary.further_warnings(report) == ["Few batches."]


@pytest.mark.parametrize("parts", [{"speed": NO_FASTER}, {"size": LITTLE_SMALLER}])
def test_either_gain_alone_is_worth_it(parts):
    assert lines(quantization(**parts))[1] == "Wrote int8.onnx"


def test_a_slowdowns_interval_is_in_the_same_terms():
    speed = {"speedup": 0.5, "reference_ms": 1, "ms": 2, "runs": 9, "low": 0.4, "high": 0.8}
    shown = figure(quantization(speed=speed), "Speed")
    assert shown.value == "2.00x slower"
    assert shown.detail == "1 ms to 2 ms, median of 9 runs (1.25x to 2.50x)"


def test_large_weights_that_stay_in_float_are_named():
    report = quantization()
    assert figure(report, "In float") is None
    weight = {"dtype": "float16", "shape": [8, 250, 250], "bytes": 10**6}
    report["size"]["float_weights"] = [weight | {"name": f"experts.{i}"} for i in range(5)]
    _, value, (named, _) = figure(report, "In float")
    assert value == "5.00 MB"
    assert named == "experts.0 (1.00 MB), experts.1 (1.00 MB), experts.2 (1.00 MB) and 2 more"


@pytest.mark.parametrize(
    ("parts", "headline"),
    [
        ({}, "Wrote int8.onnx"),
        (MISSED | {"output": None}, "Missed --min-sqnr; no model written"),
        (MISSED, "Missed --min-sqnr; kept int8.onnx anyway"),
        (MISSED | {"command": "compare"}, "Missed --min-sqnr"),
        ({"command": "compare", "output": None}, "Passed every gate"),
    ],
)
def test_outcome(parts, headline):
    assert summary.outcome(quantization(**parts)) == headline


@pytest.mark.parametrize(
    ("after", "change"), [(250, "4.00x smaller"), (1001, "unchanged"), (2000, "2.00x larger")]
)
def test_a_loss_is_not_called_a_gain(after, change):
    report = quantization(size={"reference_bytes": 1000, "bytes": after})
    assert figure(report, "Size").value == change


def test_a_near_miss_does_not_read_as_a_tie():
    assert summary.describe_gate(gate(19.99996)) == "--min-sqnr 20: measured 19.99996 dB"


def test_ranges_from_random_data_are_flagged():
    report = quantization()
    assert summary.random_notice(report) is None
    report["data"]["random"] = True
    assert "RANDOM DATA" in summary.random_notice(report)
