"""Each format in onnxruntime-web's WebAssembly build, under Node."""

import sys
from pathlib import Path

import pytest

from tests.real_runtimes.elsewhere import (
    FORMATS,
    HERE,
    assert_as_accurate_as_here,
    run_elsewhere,
    written,
)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_runs_on_the_web(format):
    result, modules = written(format), Path(sys.prefix, "web", "node_modules")
    process = run_elsewhere(["node", HERE / "run_model.cjs"], result, NODE_PATH=str(modules))
    assert_as_accurate_as_here(process, result)
