import os
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest

from quantcli import Config, __version__
from quantcli.cli.program import program


@pytest.mark.parametrize("name", program.commands)
def test_help_ends_with_examples_that_parse(cli, name):
    status, out, _ = cli(f"{name} --help")
    examples = out.rpartition("Example")[2].splitlines()[1:]
    assert status == 0 and examples
    for example in examples:
        assert f"quantcli {name} " in example
        if name != "completion":  # those are lines of shell
            program.commands[name].make_context(name, shlex.split(example)[2:])


@pytest.mark.parametrize("name", ["", *program.commands])
def test_help_fits_one_screen_and_help_all_has_every_option(cli, name):
    assert len(cli(f"{name} --help")[1].splitlines()) <= 50
    status, out, _ = cli(f"{name} --help-all")
    commands = [program.commands[name]] if name else program.commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert status == 0
    assert {flag for flag in flags if flag.startswith("-")} <= set(out.replace(",", " ").split())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "quantcli", "quantize", "--help"]
    timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "click" in imported
    assert not imported & {"onnx", "onnxruntime", "onnx_ir", "numpy"}


def test_version(cli):
    assert cli("--version") == (0, f"quantcli {__version__}\n", "")


def test_every_setting_but_the_rules_has_a_flag():
    flags = {option.name for command in program.commands.values() for option in command.params}
    assert {field.name for field in fields(Config)} - flags == {"rules"}


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_completion_script_is_for_its_shell(cli, shell):
    status, out, _ = cli(f"completion {shell}")
    assert status == 0 and f"_QUANTCLI_COMPLETE={shell}_complete" in out


def test_bash_completes_a_value():
    script = """eval "$(quantcli completion bash)"
        COMP_WORDS=(quantcli quantize model.onnx --method m) COMP_CWORD=4
        _quantcli_completion quantcli; echo "${COMPREPLY[@]}" """
    offered = subprocess.check_output(["bash", "-c", script], text=True)
    assert offered.split() == ["minmax", "moving-average", "mse"]


@pytest.mark.parametrize("words", [["--help"], ["completion", "bash"]])
def test_a_closed_pipe_is_no_failure(words):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(["quantcli", *words], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
