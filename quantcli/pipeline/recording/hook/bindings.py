"""Follow what is bound to an IOBinding, which the runtime itself does not tell."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

# By ONNX's numbers, which a program may give in place of NumPy's types.
_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


class _Pointer(NamedTuple):
    device: str
    element_type: Any
    shape: tuple[int, ...]
    address: int

    def read(self, name: str) -> Any:
        """It is read only as a run starts, when the runtime needs it to be valid too."""
        is_numbered = isinstance(self.element_type, int)
        if self.device != "cpu" or (is_numbered and self.element_type not in _TYPES):
            raise ValueError(f"its input {name!r} is bound to memory that cannot be read")
        dtype = np.dtype(_TYPES[self.element_type] if is_numbered else self.element_type)
        buffer_type = ctypes.c_char * (math.prod(self.shape) * dtype.itemsize)
        memory = memoryview(buffer_type.from_address(self.address))
        return np.frombuffer(memory, dtype).reshape(self.shape)


class Binding:
    """Each of `METHODS` is called after the IOBinding's method of that name."""

    METHODS = (
        "bind_cpu_input",
        "bind_ortvalue_input",
        "bind_input",
        "clear_binding_inputs",
        "bind_output",
        "bind_ortvalue_output",
        "clear_binding_outputs",
    )

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: list[str] = []

    def inputs(self) -> dict[str, Any]:
        return {
            name: value.read(name) if isinstance(value, _Pointer) else value
            for name, value in self._inputs.items()
        }

    def name_outputs(self, values: Any) -> dict[str, Any]:
        """The runtime lists them in the order in which they were first bound."""
        return {name: values[index] for index, name in enumerate(self._outputs)}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        # Like the runtime, share a contiguous array's memory, and copy any other now.
        self._inputs[name] = np.asarray(arr_on_cpu, order="C")

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _Pointer(device_type, element_type, tuple(shape), buffer_ptr)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def bind_output(self, name: str, *_: Any, **__: Any) -> None:
        if name not in self._outputs:
            self._outputs.append(name)

    bind_ortvalue_output = bind_output

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
