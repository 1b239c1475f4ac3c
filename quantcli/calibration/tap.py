"""Run a model with a fixed set of its tensors exposed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from quantcli.arrays import Array
from quantcli.calibration.expose import expose
from quantcli.graph.edit import name_of
from quantcli.graph.session import Session

Callback: TypeAlias = Callable[[str, Array], object]
Adjust: TypeAlias = Callable[[ort.SessionOptions], None]


def _any_shape(options: ort.SessionOptions) -> None:
    # The runtime would keep a memory plan for every shape that it meets.
    options.enable_mem_pattern = False


@dataclass(frozen=True)
class Runtime:
    """Where a model runs. `label` names it in errors."""

    label: str
    provider: str = "cpu"
    threads: int | None = None

    def open(self, model: ir.Model, *changes: Adjust) -> Session:
        def adjust(options: ort.SessionOptions) -> None:
            for change in (_any_shape, *changes):
                change(options)

        return Session(model, self.label, self.provider, self.threads, adjust)


class Tap:
    """Several threads may run one tap at once."""

    def __init__(
        self,
        model: ir.Model,
        names: Collection[str],
        runtime: Runtime,
        *changes: Adjust,
    ) -> None:
        self.names = frozenset(names)
        self._outputs = [name_of(value) for value in model.graph.outputs]
        exposed, self._carriers = expose(model, self.names)
        self._session = runtime.open(exposed, *changes)

    def run(self, feed: Mapping[str, Any], callback: Callback) -> dict[str, Any]:
        """Pass on the exposed tensors in graph order, and return the model's outputs by name."""
        results = self._session.run(feed)
        pass_on(feed, self.names, callback)
        pass_on({k: results[v] for k, v in self._carriers.items()}, self.names, callback)
        return {name: results[name] for name in self._outputs}


def pass_on(tensors: Mapping[str, Any], names: Collection[str], callback: Callback) -> None:
    """A sequence is passed an element at a time."""
    for name, value in tensors.items():
        for array in value if isinstance(value, list) else [value]:
            if name in names and isinstance(array, np.ndarray):
                view = array.view()
                view.flags.writeable = False  # every callback, and the caller, sees the same values
                callback(name, view)
