"""Run a model, and hand its inner tensors to callbacks."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.calibration.tap import Callback, Tap
from quantcli.data.conform import conform
from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.graph.edit import aliases, all_values, is_constant, name_of
from quantcli.graph.load import load_model
from quantcli.graph.prepare import normalize
from quantcli.graph.signature import input_ports
from quantcli.runtimes.ort import OnnxRuntime


class Handle:
    """A registered callback."""

    def __init__(self, handles: list["Handle"], callback: Callback, names: Iterable[str]) -> None:
        self.callback = callback
        self.names = frozenset(names)
        self._handles = handles
        handles.append(self)

    def remove(self) -> None:
        """Stop the callback. Removing it again does nothing."""
        if self in self._handles:
            self._handles.remove(self)


class Monitor:
    """Watch the tensors of an ONNX model while it runs."""

    def __init__(
        self, model: PathLike, *, provider: str = "cpu", threads: int | None = None
    ) -> None:
        source = load_model(model)
        self._model = normalize(source)
        self._runtime = OnnxRuntime(str(source.path), provider, threads)
        self._handles: list[Handle] = []
        self._tap: Tap | None = None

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
                f"{self._runtime.label}: no tensor or node matches {pattern!r}. Register with no "
                "pattern to see every name."
            )
        return Handle(self._handles, callback, names)

    def run(self, batch: Batch) -> dict[str, Any]:
        """Run one batch, fire the callbacks in graph order, and return the outputs by name."""
        feed = conform(dict(batch), input_ports(self._model), "batch")
        wanted = frozenset[str]().union(*(handle.names for handle in self._handles))
        if self._tap is None or not wanted <= self._tap.names:
            self._tap = Tap(self._model, wanted, self._runtime)
        return self._tap.run(feed, self._fire)

    def _fire(self, name: str, array: Array) -> None:
        for handle in list(self._handles):  # a callback may remove itself
            if name in handle.names:
                handle.callback(name, array)


def _matches(search: Callable[[str], object], value: ir.Value) -> bool:
    maker = value.producer()
    return any(map(search, aliases(value) | (aliases(maker) if maker else frozenset())))


def _is_computed_tensor(value: ir.Value) -> bool:
    return not is_constant(value) and isinstance(value.type, ir.TensorType | None)
