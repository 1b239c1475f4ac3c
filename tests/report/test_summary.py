import pytest

from quantcli.report import summary
from tests.report.records import gate, quantization

MISSED = {"passed": False, "gates": [gate(12)]}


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
def test_headline(parts, headline):
    assert summary.headline(quantization(**parts)) == headline


@pytest.mark.parametrize(
    ("after", "change"), [(250, "4.00x smaller"), (1001, "unchanged"), (2000, "2.00x larger")]
)
def test_a_loss_is_not_called_a_gain(after, change):
    size = summary.figures(quantization(size={"reference_bytes": 1000, "bytes": after}))[1]
    assert (size.label, size.value) == ("Size", change)


def test_a_near_miss_does_not_read_as_a_tie():
    assert summary.describe_gate(gate(19.99996)) == "--min-sqnr 20: measured 19.99996 dB"


def test_ranges_from_random_data_are_flagged():
    report = quantization()
    assert summary.random_notice(report) is None
    report["data"]["random"] = True
    assert "RANDOM DATA" in summary.random_notice(report)
