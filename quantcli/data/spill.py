"""Keep a batch or a set of outputs in scratch files until it is needed again."""

import copy
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.storage import LARGE_BYTES, FileTensor, stored

# By the array's id. An encoder's output, which every decoding step holds, is written only once.
_read_only: dict[int, ir.TensorProtocol] = {}


class SpilledBatch:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.bytes = 0
        self._values = {name: self._put(value) for name, value in values.items()}

    def load(self) -> dict[str, Any]:
        return {name: _take(value) for name, value in self._values.items()}

    def _put(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._put(element) for element in value]
        self.bytes += getattr(value, "nbytes", 0)
        if (
            isinstance(value, np.ndarray)
            and value.nbytes >= LARGE_BYTES
            and value.dtype.kind in "biuf"
        ):
            return _stored_once(value)
        return copy.copy(value)  # a loader may fill the same array again


def _stored_once(array: Array) -> ir.TensorProtocol:
    if array.flags.writeable or not array.flags.owndata:
        return stored(array)
    if id(array) not in _read_only:
        _read_only[id(array)] = stored(array)
        weakref.finalize(array, _read_only.pop, id(array))
    return _read_only[id(array)]


def _take(value: Any) -> Any:
    if isinstance(value, list):
        return [_take(element) for element in value]
    return value.numpy() if isinstance(value, FileTensor) else value
