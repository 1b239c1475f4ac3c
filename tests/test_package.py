import ast
from pathlib import Path

import pytest

import quantcli

PACKAGE = Path(quantcli.__file__).parent
STEPS = [
    "numerics",
    "graph",
    "data",
    "calibration",
    "equalization",
    "planning",
    "rounding",
    "emission",
    "evaluation",
    "report",
    "pipeline",
    "cli",
]


def imports(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_the_public_names():
    names = ["Config", "InputError", "Monitor", "Rule", "calibrate", "compare", "load", "quantize"]
    assert quantcli.__all__ == names
    assert [getattr(quantcli, name).__name__ for name in names] == names


@pytest.mark.parametrize("step", STEPS)
def test_a_step_imports_only_earlier_steps(step):
    used = {name.split(".")[1] for name in imports(PACKAGE / step) if name.startswith("quantcli.")}
    assert not used & set(STEPS[STEPS.index(step) + 1 :])


def test_every_package_is_a_step():
    assert sorted(file.parent.name for file in PACKAGE.glob("*/__init__.py")) == sorted(STEPS)


def test_neither_the_peer_nor_pytorch_is_used():
    assert not [
        name for name in imports(PACKAGE) if name.startswith(("onnxruntime.quantization", "torch"))
    ]
