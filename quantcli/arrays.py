"""Arrays and batches, as every step names them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = Mapping[str, Array]


def sample_count(batch: Batch) -> int:
    """Along the first axis of the first input that has two or more."""
    return next((len(array) for array in batch.values() if getattr(array, "ndim", 0) >= 2), 1)
