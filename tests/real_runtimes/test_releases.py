"""Each format in real old releases of ONNX Runtime."""

import json
import sys
from pathlib import Path

import pytest

from quantcli import InputError
from tests.emission.test_experts import mixture
from tests.graphs import on_integers
from tests.real_runtimes.elsewhere import (
    FORMATS,
    HERE,
    assert_as_accurate_as_here,
    run_elsewhere,
    written,
)

RELEASES = ["1.16", "1.18", "1.20", "1.22", "1.23"]
FIRST_RELEASES = {"int4": "1.18", "q4_0": "1.18", "q4_1": "1.18", "q8_0": "1.22"}


def run_in(release, result):
    folders = (Path(sys.prefix, name) for name in (f"onnxruntime-{release}", "numpy1"))
    command = [sys.executable, HERE / "run_model.py"]
    process = run_elsewhere(command, result, PYTHONPATH=":".join(map(str, folders)))
    assert process.returncode or json.loads(process.stdout)["version"].startswith(release)
    return process


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("format", FORMATS)
def test_a_model_for_an_old_release_runs_there(format, release):
    if release < FIRST_RELEASES.get(format, release):
        with pytest.raises(InputError, match=f"needs ONNX Runtime {FIRST_RELEASES[format]}"):
            written(format, oldest_runtime=release)
        return
    result = written(format, opset=21, oldest_runtime=release)
    assert result.report["runtime"]["needs"] <= release
    assert_as_accurate_as_here(run_in(release, result), result)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_runs_in_the_release_that_its_report_names_and_not_before(format):
    result = written(format)
    needs = result.report["runtime"]["needs"]
    assert_as_accurate_as_here(run_in(needs, result), result)
    if index := RELEASES.index(needs):
        assert run_in(RELEASES[index - 1], result).returncode


@pytest.mark.parametrize(("width", "earlier"), [(64, "1.23"), (32, "1.24")])
def test_experts_run_in_the_release_that_their_report_names_and_not_before(width, earlier):
    result = on_integers(mixture(width=width), weights="int4")
    assert_as_accurate_as_here(run_in(result.report["runtime"]["needs"], result), result)
    assert run_in(earlier, result).returncode
