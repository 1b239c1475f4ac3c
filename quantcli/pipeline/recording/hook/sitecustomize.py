"""Python runs this file as it starts. It waits for the program to import ONNX Runtime."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
_HERE = Path(__file__).parent


class _Finder:
    """Patches the runtime's sessions once their module has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _SESSIONS:
            return None
        # The next finder may be that of a `record` around this one, which must see the module too.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                _patch_after_loading(spec.loader)
                return spec
        return None


def _patch_after_loading(loader: Any) -> None:
    execute = loader.exec_module

    def execute_and_patch(module: Any) -> None:
        execute(module)
        if module.__name__ != _SESSIONS:  # a loader may serve other modules
            return
        try:
            _import_patch().patch(module, _HERE / "settings.json")
        except (ImportError, OSError) as error:  # as when the program has outlived `record`
            print(f"warning: quantcli cannot record this process: {error}", file=sys.stderr)

    loader.exec_module = execute_and_patch


def _import_patch() -> Any:
    """Under this folder's own name, so that each of several nested `record`s has its copy."""
    package = importlib.machinery.ModuleSpec(_HERE.name, None, is_package=True)
    package.submodule_search_locations = [str(_HERE / "quantcli_hook")]
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    return importlib.import_module(f"{package.name}.patch")


def _run_hidden_sitecustomize() -> None:
    """This file has taken the place of any that lies later on the path."""
    here = [Path(entry) for entry in sys.path].index(_HERE)
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path[here + 1 :])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _run_hidden_sitecustomize()
