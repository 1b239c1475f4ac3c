import pytest
from rich.text import Text

from quantcli.report.terminal_view import render
from quantcli.report.text import exclude_flag, printable
from tests.report.records import HOSTILE_NAMES, gate, hostile, quantization


def test_a_good_run_is_a_short_summary():
    summary = render(quantization())
    assert len(summary.splitlines()) <= 12
    assert summary.startswith("Good: 99.5% same top-1 (97.2% to 99.99% on 200 samples)\n")
    for fact in ("4.00x smaller", "2.50x faster", "24.5 dB", "4 of 5 layers"):
        assert fact in summary


def test_a_missed_gate_comes_with_a_whole_flag_to_paste():
    name = "/encoder/block" * 10
    summary = render(quantization(["first", name], passed=False, gates=[gate(12)]))
    assert "MISSED --min-sqnr 20: measured 12 dB" in summary
    assert exclude_flag(name) in summary


@pytest.mark.parametrize("command", ["quantize", "compare", "inspect"])
@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=ascii)
def test_names_stay_text(name, command):
    plain = render(hostile(name, command))
    assert printable(name) in plain
    assert plain.replace("\n", "").isprintable()
    coloured = render(hostile(name, command), colour=True)
    assert coloured != plain
    assert Text.from_ansi(coloured).plain.split() == plain.split()
