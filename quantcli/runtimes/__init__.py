"""What the steps need of an inference runtime. Each one's quirks stay in its own package."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir


class Session(Protocol):
    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Every output by name: arrays, or lists of them for sequences."""


class Kernels(Protocol):
    """A session with default options, and what it runs once the runtime has fused what it can."""

    counts: dict[str, int]  # of nodes, by operator

    @property
    def session(self) -> Session: ...

    def of(self, node: str, weights: Iterable[str], outputs: Iterable[str]) -> str | None:
        """The operator that runs a layer; None if the runtime left no trace of it."""


class Runtime(Protocol):
    def open(self, model: ir.Model | Path) -> Session: ...

    def kernels(self, model: ir.Model | Path) -> Kernels: ...

    def without_saturation(self) -> "Runtime":
        """One whose sums of full-range int8 products are right: itself, unless they overflow."""
