"""Run a model with a fixed set of its tensors exposed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.expose import expose
from quantcli.graph.edit import name_of
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import any_shape

Callback: TypeAlias = Callable[[str, Array], object]


class Tap:
    """Several threads may run one tap at once."""

    def __init__(self, model: ir.Model, names: Collection[str], runtime: OnnxRuntime) -> None:
        self.names = frozenset(names)
        self._outputs = [name_of(value) for value in model.graph.outputs]
        exposed, self._carriers = expose(model, self.names)
        self._session = runtime.adjusted(any_shape).open(exposed)

    def run(self, feed: Mapping[str, Any], callback: Callback) -> dict[str, Any]:
        """Pass on the exposed tensors in graph order, and return the model's outputs by name."""
        results = self._session.run(feed)
        pass_on(feed, self.names, callback)
        pass_on({k: results[v] for k, v in self._carriers.items()}, self.names, callback)
        return {name: results[name] for name in self._outputs}


def pass_on(tensors: Mapping[str, Any], names: Collection[str], callback: Callback) -> None:
    """A sequence is passed an element at a time."""
    for name, value in tensors.items():
        arrays = value if isinstance(value, list) else [value]
        for array in arrays:
            if name in names and isinstance(array, np.ndarray):
                view = array.view()
                view.flags.writeable = False  # every callback, and the caller, sees the same values
                callback(name, view)
