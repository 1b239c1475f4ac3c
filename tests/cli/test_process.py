"""Signals and broken streams, at the edges of a run."""

import io
import logging
import os
import signal
import subprocess
import sys
import time
import weakref
from unittest.mock import Mock

import pytest

from quantcli.cli import main

INSPECT = "quantcli.pipeline.inspect.inspect"


@pytest.fixture
def handlers():
    """As a terminal leaves them, whatever started the tests."""
    wanted = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("module", ["signal", "click"])
def test_ctrl_c_while_the_program_is_imported_prints_no_traceback(module, handlers):
    code = (
        "import os, sys\n"
        "def press(event, details):\n"
        f"    if event == 'import' and details[0] == {module!r}:\n"
        f"        os.kill(os.getpid(), {int(signal.SIGINT)})\n"
        "sys.addaudithook(press)\n"
        "from quantcli.cli import main\n"
        "sys.exit(main(['--help']))\n"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_ctrl_c_that_a_library_turns_into_another_error(cli, monkeypatch, handlers):
    def importing(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.setattr(INSPECT, importing)
    assert cli("inspect model.onnx") == (130, "", "Interrupted.\n")


def test_ctrl_c_inside_a_finalizer_is_not_lost(cli, monkeypatch, handlers):
    def working(*_):
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        time.sleep(5)

    monkeypatch.setattr(INSPECT, working)
    status, _, err = cli("inspect model.onnx")
    assert (status, err.split()) == (130, ["Interrupted."])


def test_a_second_hangup_does_not_stop_the_tidying(cli, monkeypatch, handlers):
    tidy = Mock()

    def working(*_):
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGHUP)
            tidy()

    monkeypatch.setattr(INSPECT, working)
    assert cli("inspect model.onnx").status == 130 and tidy.called


def test_nohup_is_respected(cli, monkeypatch, handlers):
    from quantcli.pipeline.inspect import inspect

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(INSPECT, lambda *a: signal.raise_signal(signal.SIGHUP) or inspect(*a))
    assert cli("inspect model.onnx").status == 0


@pytest.mark.parametrize("words", [[], ["quantise"], ["quantize", "--no-such-flag"]])
def test_bad_usage_with_a_standard_error_that_takes_nothing(words, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as broken:
        monkeypatch.setattr(sys, "stderr", broken)
        assert main(words) == 2


@pytest.mark.parametrize("stdin", [None, io.TextIOWrapper(io.BufferedWriter(io.BytesIO()))])
def test_paths_from_a_standard_input_that_cannot_be_read(cli, monkeypatch, stdin):
    monkeypatch.setattr(sys, "stdin", stdin)
    status, _, err = cli("calibrate model.onnx --data - -o s.qcal")
    assert status == 2 and "standard input" in err


def test_a_logged_warning_is_shown_at_once_even_when_quiet(cli, monkeypatch):
    def waiting(*_):
        logging.getLogger("quantcli").warning("no worker is left.")
        raise KeyboardInterrupt

    monkeypatch.setattr(INSPECT, waiting)
    assert cli("inspect model.onnx -q").err.startswith("warning: no worker is left.\n")
