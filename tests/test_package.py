import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import quantcli
from tests.oldest import pinned, user_requirements
from tests.surface import surface

PACKAGE = Path(quantcli.__file__).parent
STEPS = [
    "config",
    "numerics",
    "graph",
    "runtimes",
    "data",
    "calibration",
    "algorithms",
    "planning",
    "emission",
    "evaluation",
    "search",
    "report",
    "pipeline",
    "cli",
]


def imports(folder):
    for file in [folder] if folder.is_file() else folder.rglob("*.py"):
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


def test_no_files_import_each_other():
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in PACKAGE.rglob("*.py")
        if file != PACKAGE / "__init__.py"  # it imports the public names only when they are used
    }
    needs = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports(file)}
        for module, file in files.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(files)


def test_every_released_flag_report_field_and_python_name_remains():
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert sorted(set(released) - set(surface())) == []


def test_help_loads_no_heavy_library():
    code = "import sys, quantcli.cli as c; c.main(['--help']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "onnx", "onnxruntime", "rich"} & set(loaded.stdout.split())


def test_calibrate_loads_neither_the_tasks_nor_the_search():
    code = "import sys, quantcli.pipeline.calibrate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"quantcli.evaluation.tasks", "quantcli.search"} & set(loaded)


def test_every_dependency_declares_its_lowest_version():
    assert "click==8.2" in [pinned(line) for line in user_requirements()]


@pytest.mark.parametrize(("chosen", "wanted"), [(None, "1 True"), ("0", "0 False")])
def test_telemetry_is_off_unless_the_user_has_chosen(monkeypatch, chosen, wanted):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if chosen:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", chosen)
    code = (  # a stand-in for the runtime, so that the test never turns real telemetry on
        "import os, sys, types; calls = []\n"
        "sys.modules['onnxruntime'] = types.SimpleNamespace(\n"
        "    disable_telemetry_events=lambda: calls.append(1))\n"
        "import quantcli; print(os.environ['ORT_DISABLE_TELEMETRY'], bool(calls))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == wanted
