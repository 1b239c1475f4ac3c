"""Notice data that would calibrate badly: constant, not finite, or very little of it."""

import math

import numpy as np

from quantcli.arrays import Batch
from quantcli.data.conform import is_float
from quantcli.graph.signature import named_role

FEW_SAMPLES = 16


class Health:
    def __init__(self) -> None:
        self._samples = 0
        self._extremes: dict[str, tuple[float, float]] = {}
        self._should_vary: set[str] = set()
        self._first_not_finite: dict[str, str] = {}

    def see(self, batch: Batch, origin: str) -> None:
        samples = 1
        for name, array in batch.items():
            if isinstance(array, list) or not array.size or array.dtype.kind in "Oc":
                continue
            samples = max(samples, len(array) if array.ndim > 1 else 1)
            if is_float(array.dtype) and named_role(name) == "mask":
                continue  # additive masks are rightly constant, or infinite
            low = float(array.min())
            high = float(array.max())
            if not (math.isfinite(low) and math.isfinite(high)):
                self._first_not_finite.setdefault(name, origin)
                low = -np.inf
                high = np.inf
            seen = self._extremes.get(name, (low, high))
            self._extremes[name] = min(seen[0], low), max(seen[1], high)
            if array.size > 1 and is_float(array.dtype) and named_role(name) != "cache":
                self._should_vary.add(name)
        self._samples += samples

    def warnings(self) -> list[str]:
        found = [
            f"Input {name!r} holds NaN or infinity, first in {origin}. Such values set no range."
            for name, origin in self._first_not_finite.items()
        ]
        constant = {name: low for name, (low, high) in self._extremes.items() if low == high}
        found += [
            f"Input {name!r} is {value:g} everywhere. Ranges from it may not hold on real data."
            for name, value in constant.items()
            # Token types, flags and caches are often constant; only all of them together is odd.
            if name in self._should_vary or len(constant) == len(self._extremes)
        ]
        if self._samples < FEW_SAMPLES:
            found.append(
                f"Only {self._samples} sample(s) of data. A hundred or more give steadier results."
            )
        return found
