import re
import sys
from pathlib import Path

import pytest

from quantcli.cli.bars import LogLines
from quantcli.progress import forecast
from tests.report.documents import valid_report

COMPARE = "compare model.onnx model.onnx --data calib"
STYLE = re.compile(r"\x1b\[[\d;]*m")


@pytest.fixture
def terminal(cli, monkeypatch):
    """Like `cli`, with both streams claiming to be terminals."""

    def run(line):
        for stream in (sys.stdout, sys.stderr):
            monkeypatch.setattr(stream, "isatty", lambda: True)
        return cli(line)

    return run


def test_a_pipe_gets_no_colour_or_bars(cli):
    status, out, err = cli(COMPARE)
    assert (status, err) == (0, "")
    assert "SQNR" in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("variable", "colour", "bars"),
    [("NO_COLOR=", True, True), ("NO_COLOR=1", False, True), ("TERM=dumb", False, False)],
)
def test_a_terminal_gets_what_it_asks_for(terminal, monkeypatch, variable, colour, bars):
    monkeypatch.setenv(*variable.split("="))
    _, out, err = terminal(COMPARE)
    assert [bool(STYLE.search(text)) for text in (out, err)] == [colour, colour]
    assert ("Measuring" in err) == bars


def test_quiet_prints_nothing_when_all_is_well(terminal):
    assert terminal(f"{COMPARE} --quiet") == (0, "", "")


def test_quiet_keeps_warnings_and_missed_gates(cli):
    status, out, err = cli("compare model.onnx noisy.onnx --random 2 --min-sqnr 90 -q")
    assert (status, out) == (1, "")
    assert "warning: RANDOM DATA" in err and "error: missed --min-sqnr 90" in err


def test_prints_in_the_users_code_stay_out_of_the_json(terminal):
    Path("score.py").write_text("def score(*_):\n    print('chatter')\n    return 0.5\n")
    _, out, err = terminal(f"{COMPARE} --metric score.py:score --json")
    assert valid_report(out)["quality"]["metric"] == 0.5
    assert "chatter" in err


def test_an_error_shows_control_characters_as_escapes(cli):
    assert "\\x1b[2J.onnx" in cli("inspect \x1b[2J.onnx").err


def test_a_long_step_shows_a_log_that_it_is_alive(capfd):
    assert list(LogLines(seconds_apart=0)("ab", "Reading")) == ["a", "b"]
    assert capfd.readouterr() == (
        "",
        "[0 s] Reading: 1 of 2\n[0 s] Reading: 2 of 2\n",
    )


def test_time_left_is_the_whole_runs_once_that_is_forecast(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    display = LogLines(seconds_apart=0)
    for seconds in (None, 100, 5):
        if seconds:
            forecast(display, seconds)
        for _ in display("ab", "Judging"):
            now[0] += 10
    endings = [line.partition(" of 2")[2] for line in capsys.readouterr().err.splitlines()]
    assert endings == [
        ", 10 s left in this step",
        "",
        ", about 90 s left",
        ", about 80 s left",
        ", about 10 s left",
        "",
    ]
