"""Run a model, and hand its inner tensors to callbacks."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from quantcli.arrays import Array, Batch
from quantcli.calibration.expose import expose
from quantcli.data.conform import conform
from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.graph.edit import aliases, all_values, is_constant, name_of
from quantcli.graph.interface import input_ports
from quantcli.graph.load import load_model
from quantcli.graph.prepare import normalize
from quantcli.graph.session import Session

Callback: TypeAlias = Callable[[str, Array], object]


class Handle:
    """A registered callback."""

    def __init__(self, handles: list["Handle"], callback: Callback, names: Iterable[str]) -> None:
        self.callback, self.names, self._handles = callback, frozenset(names), handles
        handles.append(self)

    def remove(self) -> None:
        """Stop the callback. Removing it again does nothing."""
        if self in self._handles:
            self._handles.remove(self)


class GraphMonitor:
    """A monitor on a graph that is already loaded. `label` names it in errors."""

    def __init__(
        self, model: ir.Model, label: object, provider: str = "cpu", threads: int | None = None
    ) -> None:
        self._model, self._label, self._provider, self._threads = model, label, provider, threads
        self._handles: list[Handle] = []
        self._session: Session | None = None
        self._sources: dict[str, str] = {}  # tensor: the session's output that carries it
        self._exposed: frozenset[str] = frozenset()

    def watch(self, callback: Callback, names: Iterable[str]) -> Handle:
        return Handle(self._handles, callback, names)

    def run(self, batch: Batch) -> dict[str, Any]:
        """Run one batch, fire the callbacks in graph order, and return the outputs by name."""
        wanted = frozenset[str]().union(*(handle.names for handle in self._handles))
        if self._session is None or not wanted <= self._exposed:
            model, self._sources = expose(self._model, wanted)
            self._session = Session(model, self._label, self._provider, self._threads, _any_shape)
            self._exposed = wanted
        results = self._session.run(batch)
        for name, value in (*batch.items(), *((k, results[v]) for k, v in self._sources.items())):
            for array in value if isinstance(value, list) else [value]:
                self._fire(name, array)
        return {name_of(value): results[name_of(value)] for value in self._model.graph.outputs}

    def _fire(self, name: str, array: object) -> None:
        if isinstance(array, np.ndarray):
            view = array.view()
            view.flags.writeable = False  # every callback, and the caller, sees the same values
            for handle in list(self._handles):
                if name in handle.names:
                    handle.callback(name, view)


class Monitor(GraphMonitor):
    """Watch the tensors of an ONNX model while it runs."""

    def __init__(
        self, model: PathLike, *, provider: str = "cpu", threads: int | None = None
    ) -> None:
        source = load_model(model)
        super().__init__(normalize(source), source.path, provider, threads)

    def register(
        self, callback: Callback, pattern: str | None = None, *, inputs: bool = False
    ) -> Handle:
        """Call `callback(name, array)` each time a matching tensor is computed.

        `pattern` is a regular expression, searched in the names of tensors and of the nodes that
        make them; None matches all. With `inputs`, what those nodes read is passed on too.
        """
        try:
            search = re.compile(pattern or "").search
        except re.error as error:
            raise InputError(
                f"pattern {pattern!r}: is not a regular expression ({error})."
            ) from None
        values = [value for value in all_values(self._model) if _matches(search, value)]
        if inputs:
            makers = filter(None, (value.producer() for value in values))
            values += [value for node in makers for value in node.inputs if value is not None]
        names = [name_of(value) for value in values if _is_computed_tensor(value)]
        if not names:
            raise InputError(
                f"{self._label}: no tensor or node matches {pattern!r}. Register with no pattern "
                "to see every name."
            )
        return self.watch(callback, names)

    def run(self, batch: Batch) -> dict[str, Any]:
        return super().run(conform(dict(batch), input_ports(self._model), "batch"))


def _matches(search: Callable[[str], object], value: ir.Value) -> bool:
    maker = value.producer()
    return any(map(search, aliases(value) | (aliases(maker) if maker else frozenset())))


def _is_computed_tensor(value: ir.Value) -> bool:
    return not is_constant(value) and isinstance(value.type, ir.TensorType | None)


def _any_shape(options: ort.SessionOptions) -> None:
    # The runtime would keep a memory plan for every shape that it meets.
    options.enable_mem_pattern = False
