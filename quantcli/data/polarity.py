"""Find which value of a mask means padding, by what the model does.

Padding is what does not matter. So the end of each sequence is marked with one value and then
changed; and the same with the other value. Under the right one, less of the output moves.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.config.data import DataSettings
from quantcli.data.synthetic import random_batches
from quantcli.errors import InputError
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import name_of
from quantcli.graph.masks import blocking_value, padding_value, set_padding_value
from quantcli.graph.signature import Port, has_cache, input_ports, named_role, ones_are_tokens
from quantcli.runtimes import Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

_TOLERANCE = 1e-4  # of an output's largest magnitude
_FEWEST_POSITIONS = 3
_MOVED_NOWHERE = 0
_MOVED_IN_PLACE = 1  # only at the positions that were changed
_MOVED_ELSEWHERE = 2


def learn_padding(model: ir.Model) -> None:
    """For each mask whose meaning the graph does not spell out, tell `padding_value` the answer."""
    ports = input_ports(model)
    if has_cache(ports):  # decoders are large, and all mark their tokens with ones
        return
    values = {name_of(value): value for value in model.graph.inputs}
    unclear = [values[port.name] for port in ports if _is_unclear(port, values[port.name])]
    if not unclear:
        return
    with suppress(InputError):  # the model may refuse random inputs; then its names decide
        batch = next(random_batches(model, 1, DataSettings()))
        runtime = OnnxRuntime("model", threads=1).adjusted(unoptimized)
        session = runtime.open(with_fixed_draws(model))
        for mask in unclear:
            found = _ignored_value(session, batch, name_of(mask))
            if found is not None:
                set_padding_value(mask, found)


def _is_unclear(port: Port, mask: ir.Value) -> bool:
    if port.role != "mask" or len(port.shape or "??") != 2 or blocking_value(mask) is not None:
        return False
    # Other masks hide inputs too, such as the patches that a model is to fill in.
    return padding_value(mask) is not None or ones_are_tokens(port.name) or "pad" in port.name


def _ignored_value(session: Session, batch: Batch, mask: str) -> int | None:
    if batch[mask].ndim != 2 or batch[mask].shape[1] < _FEWEST_POSITIONS:
        return None
    under_zeros, under_ones = (_movements(session, batch, mask, value) for value in (0, 1))
    if np.array_equal(under_zeros, under_ones):
        return None
    if (under_zeros <= under_ones).all():
        return 0
    return 1 if (under_ones <= under_zeros).all() else None


def _movements(session: Session, batch: Batch, mask: str, value: int) -> Array:
    """How far each output moves when the positions that are marked with `value` change."""
    shape = batch[mask].shape
    # Under half, so that a model which only counts the mask's tokens reaches the changed ones too.
    kept = shape[1] // _FEWEST_POSITIONS
    marks = np.full_like(batch[mask], value)
    marks[:, :kept] = 1 - value
    before = {**batch, mask: marks}
    after = dict(before)
    for name, array in batch.items():
        if named_role(name) != "mask" and (axis := _position_axis(array, shape)) is not None:
            # The kept positions' own values are sure to be valid.
            positions = np.arange(shape[1]) % kept
            after[name] = array.take(positions, axis)
    first = session.run(before)
    second = session.run(after)
    return np.array([_movement(first[name], second[name], shape, kept) for name in first])


def _movement(first: Any, second: Any, mask_shape: tuple[int, ...], kept: int) -> int:
    if not isinstance(first, np.ndarray) or first.dtype.kind not in "biuf":
        return _MOVED_NOWHERE
    if first.shape != second.shape:
        return _MOVED_ELSEWHERE
    tolerance = _TOLERANCE * np.abs(first[np.isfinite(first)], dtype=float).max(initial=0)
    moved = ~np.isclose(first.astype(float), second.astype(float), 0, tolerance, equal_nan=True)
    if not moved.any():
        return _MOVED_NOWHERE
    axis = _position_axis(first, mask_shape)
    is_in_place = axis is not None and not moved.take(range(kept), axis).any()
    return _MOVED_IN_PLACE if is_in_place else _MOVED_ELSEWHERE


def _position_axis(array: Any, mask_shape: tuple[int, ...]) -> int | None:
    """Batch first, channels first, or time first."""
    batch, length = mask_shape
    shape = getattr(array, "shape", ())
    if shape[:1] == (batch,) and length in shape[1:3]:
        return shape.index(length, 1)
    return 0 if shape[:2] == (length, batch) else None
