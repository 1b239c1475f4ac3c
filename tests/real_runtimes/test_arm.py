"""Each format in ONNX Runtime's Arm build, on an emulated Neoverse N1."""

import pytest

from tests.real_runtimes.elsewhere import (
    FORMATS,
    HERE,
    assert_as_accurate_as_here,
    run_elsewhere,
    written,
)

ARM = HERE.parents[1] / "build" / "arm"
QEMU = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", ARM / "root"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_as_accurate_on_arm(format):
    result = written(format)
    command = [*QEMU, ARM / "root/usr/bin/python3.11", HERE / "run_model.py"]
    process = run_elsewhere(command, result, PYTHONPATH=str(ARM / "wheels"))
    assert_as_accurate_as_here(process, result)
