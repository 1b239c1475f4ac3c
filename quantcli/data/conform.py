"""Make a batch fit a model's inputs, or say exactly why it does not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.errors import InputError, first_line
from quantcli.graph.signature import Port


def conform(batch: object, ports: Sequence[Port], origin: str) -> dict[str, Array]:
    """One C-contiguous array an input, of its type and rank; a list for a sequence input.

    Arrays that no input asks for are dropped. `origin` is named in messages.
    """
    named = match_names(batch, ports, origin)
    return {port.name: _conform_value(named[port.name], port, origin) for port in ports}


def match_names(batch: object, ports: Sequence[Port], origin: str) -> dict[str, Any]:
    """Each input's value. Unnamed arrays (arr_0, arr_1, ...) go by position."""
    if not isinstance(batch, Mapping):
        if len(ports) != 1 or not hasattr(batch, "shape"):
            raise InputError(
                f"{origin}: a batch must map input names to arrays, but this is of type "
                f"{type(batch).__name__}. The model takes {describe_ports(ports)}."
            )
        return {ports[0].name: batch}
    missing = [port.name for port in ports if port.name not in batch]
    if not missing:
        return {port.name: batch[port.name] for port in ports}
    if set(batch) == {f"arr_{index}" for index in range(len(ports))}:
        return {port.name: batch[f"arr_{index}"] for index, port in enumerate(ports)}
    raise InputError(
        f"{origin}: has no array for the input {listed(map(repr, missing))}; it holds "
        f"{listed(map(repr, batch)) or 'nothing'}. Name the arrays after the model's inputs: "
        f"{describe_ports(ports)}."
    )


def fits(shape: Sequence[int], port: Port) -> bool:
    return port.shape is None or (
        len(shape) == len(port.shape)
        and all(a == b or not isinstance(b, int) for a, b in zip(shape, port.shape, strict=True))
    )


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))  # ml_dtypes too


def shape_text(shape: Sequence[int | str | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def shape_label(value: Array | list[Array]) -> str:
    return f"list of {len(value)}" if isinstance(value, list) else shape_text(value.shape)


def describe_ports(ports: Sequence[Port]) -> str:
    return listed(f"{port.name} ({port.dtype}, {_wanted_shape(port)})" for port in ports)


def listed(items: Iterable[str], most: int = 6) -> str:
    names = list(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _wanted_shape(port: Port) -> str:
    if port.shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in port.shape)}]"


def _conform_value(value: Any, port: Port, origin: str) -> Any:
    if not port.sequence:
        return _conform_array(value, port, origin)
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        raise InputError(f"{origin}: input {port.name!r} is a sequence. Give a list of arrays.")
    return [_conform_array(element, port, origin) for element in value]


def _conform_array(value: Any, port: Port, origin: str) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{origin}: input {port.name!r} is not an array ({first_line(error)}). "
            "Give a NumPy array."
        ) from error
    if not fits(array.shape, port):
        array = _reshape(array, port, origin)
    if port.dtype is not None and array.dtype != port.dtype:
        array = _cast(array, port.dtype, f"{origin}: input {port.name!r}")
    return np.asarray(array, order="C")


def _reshape(array: Array, port: Port, origin: str) -> Array:
    if fits((1, *array.shape), port):
        return array[None]
    if array.shape[:1] == (1,) and fits(array.shape[1:], port):
        return array.reshape(array.shape[1:])
    mend = "Save the data in that shape."
    if array.ndim == 4:
        for axes in ((0, 3, 1, 2), (0, 2, 3, 1)):
            if fits([array.shape[axis] for axis in axes], port):
                mend = f"The channels seem to be on the wrong axis: transpose it by {axes}."
    raise InputError(
        f"{origin}: input {port.name!r} has the shape {list(array.shape)}, but the model takes "
        f"{_wanted_shape(port)}. {mend}"
    )


def _cast(array: Array, dtype: np.dtype[Any], subject: str) -> Array:
    """Floats may round to other floats. Every other cast must keep each value exactly."""
    problem = f"{subject} is {array.dtype}, but the model takes {dtype}"
    if dtype.kind == "O" and array.dtype.kind in "US":
        text = np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
        return text.astype(object)
    if dtype.kind == "O" or not (array.dtype.kind in "biu" or is_float(array.dtype)):
        raise InputError(f"{problem}. Save it with the model's type.")
    if array.dtype == np.uint8 and is_float(dtype) and array.max(initial=0) > 1:
        raise InputError(
            f"{problem}. These look like raw pixels: scale them as in training and save them as "
            f"{dtype}, or give the image files themselves."
        )
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if is_float(array.dtype) and is_float(dtype):
            safe = np.array_equal(np.isfinite(cast), np.isfinite(array))
        else:
            # The way back catches rounding; the direct comparison catches a wrapped sign.
            safe = np.array_equal(cast.astype(array.dtype), array) and np.array_equal(cast, array)
    if not safe:
        raise InputError(f"{problem}, and a cast would change its values. Save it as {dtype}.")
    return cast
