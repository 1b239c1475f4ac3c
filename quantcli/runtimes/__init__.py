"""What the steps need of an inference runtime. Each one's quirks stay in its own package."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir

from quantcli.report_types import RuntimeInfo


class Session(Protocol):
    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Every output by name: arrays, or lists of them for sequences."""


class Kernels(Protocol):
    """A session with default options, and what it runs once the runtime has fused what it can.

    A runtime may choose kernels as it first runs, so read them after that.
    """

    @property
    def session(self) -> Session: ...

    @property
    def counts(self) -> dict[str, int]:
        """Of nodes, by operator."""

    @property
    def warnings(self) -> Sequence[str]: ...

    def of(self, node: str, weights: Iterable[str], outputs: Iterable[str]) -> str | None:
        """The operator that runs a layer; None if the runtime left no trace of it."""

    def is_integer(self, kernel: str) -> bool: ...


class Runtime(Protocol):
    @property
    def info(self) -> RuntimeInfo: ...

    def open(self, model: ir.Model | Path) -> Session: ...

    def kernels(self, model: ir.Model | Path) -> Kernels: ...
