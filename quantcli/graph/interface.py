"""What a model takes and gives."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir


@dataclass(frozen=True)
class Port:
    """A graph input or output. A dimension is a size, a symbol, or None when it has neither."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None  # None: the rank is unknown
    sequence: bool = False


def input_ports(model: ir.Model) -> list[Port]:
    """The inputs that need data: an input with an initializer needs none."""
    return [_port(value) for value in model.graph.inputs if value.const_value is None]


def output_ports(model: ir.Model) -> list[Port]:
    return [_port(value) for value in model.graph.outputs]


def has_cache(model: ir.Model) -> bool:
    """Whether it takes a key/value cache, and so runs a token at a time."""
    return any(re.search("past|cache", port.name, re.IGNORECASE) for port in input_ports(model))


def _port(value: ir.Value) -> Port:
    shape = None if value.shape is None else tuple(_dimension(dim) for dim in value.shape)
    dtype = None if value.dtype is None else value.dtype.numpy()
    return Port(value.name or "", dtype, shape, isinstance(value.type, ir.SequenceType))


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None  # some exporters write -1
    return dim.value or None
