"""Find a batch's attention mask, and leave padded positions out of a tensor."""

import re

import numpy as np

from quantcli.arrays import Array, Batch

# Not "padding_mask": frameworks disagree on whether its ones mark tokens or padding.
_MASK_NAME = re.compile(r"^(?!decoder)(.*(attention|attn|input)_?mask|mask)$", re.IGNORECASE)


def padding_mask(batch: Batch) -> Array | None:
    """True at real tokens, as [batch, sequence]; None if the batch has no padding."""
    for name, mask in batch.items():
        if _MASK_NAME.match(name) and isinstance(mask, np.ndarray) and mask.ndim == 2:
            real = mask == 1
            if not real.all() and (real | (mask == 0)).all():
                return real[:, real.shape[1] - _new_tokens(batch, real.shape[1]) :]
    return None


def _new_tokens(batch: Batch, masked: int) -> int:
    """With a key/value cache, the mask also covers tokens that this run does not compute."""
    ids = batch.get("input_ids")
    return min(masked, ids.shape[1]) if ids is not None and ids.ndim == 2 else masked


def without_padding(array: Array, mask: Array | None) -> Array:
    """Keep the real positions. The rank stays, and so does the place of a channel axis."""
    if mask is None or array.ndim < 2:
        return array
    batch, length = mask.shape
    if array.ndim == 2:
        return array[mask.ravel()] if len(array) == mask.size and length > 1 else array
    if array.shape[0] == batch:
        for axis in (2, 1) if array.ndim == 4 else (1, 2):  # heads come before positions
            if array.shape[axis] == length:
                return _real_positions(array, mask, axis)
    if array.shape[:2] == (length, batch):
        return array[mask.T][:, None]
    return array


def _real_positions(array: Array, mask: Array, axis: int) -> Array:
    """`take` copies whole rows and lets other threads run, which indexing by a mask does not."""
    if axis == 1:
        return array.reshape(mask.size, 1, *array.shape[2:]).take(np.flatnonzero(mask), 0)
    return array.swapaxes(1, 2)[mask][:, :, None]
