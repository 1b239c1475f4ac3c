"""A language model's inputs that follow from where its tokens lie: masks, positions, caches."""

import numpy as np

from quantcli.arrays import Array
from quantcli.graph.signature import Port

_ALL_POSITIONS = 0  # as num_logits_to_keep


def is_implied(port: Port) -> bool:
    rank = len(port.shape or ())
    if port.role == "cache":
        return True
    if port.role == "positions":
        return rank <= 3
    return port.role not in (None, "ids", "embeddings") and rank <= 2


def implied_input(port: Port, real: Array, new: int) -> Array:
    """`real` is true at the tokens so far, as [batch, length]. The last `new` are not yet cached.

    A cache comes empty, for the first step.
    """
    batch_size, length = real.shape
    shape = port.shape or ()
    single = [1] * len(shape)
    match port.role:
        case "cache":
            return port.empty_cache(batch_size)
        case "use_cache":
            return np.full(single, new < length)
        case "logits_to_keep":
            return np.full(single, _ALL_POSITIONS)
        case "total_length":
            return np.full(single, length)
        case "last_position":
            return np.full([batch_size, *single[1:]], length - 1)
        case "positions":
            return _positions(port, real)[..., length - new :]
        case "types":
            return np.zeros((batch_size, new), np.int64)
    # Beside a cache of fixed length, the mask has that length, and says how much is in use.
    width = shape[-1] if shape and isinstance(shape[-1], int) else length
    return np.pad(real, ((0, 0), (0, max(width - length, 0))))


def _positions(port: Port, real: Array) -> Array:
    positions = np.arange(real.shape[1])
    shape = port.shape or real.shape
    if len(shape) == 1:
        return positions
    # As in generation, a text's positions count from its first real token.
    positions = np.maximum(positions - real.argmax(1)[:, None], 0)
    if len(shape) == 3:  # time, height and width, which are alike for text
        return np.stack([positions] * (shape[0] if isinstance(shape[0], int) else 3))
    return positions
