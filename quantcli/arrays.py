"""Type names that every step shares."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = Mapping[str, Array]
