"""Scale 16-bit and float images, whose files do not say which value is white."""

import numpy as np

from quantcli.arrays import Array
from quantcli.data.reading import Reading, SampleFile

_WHITE_16_BIT = 65535
_DARK_SHARE = 1 / 4  # of white; values of 14 bits or fewer stay below it


class DeepImages:
    """Scales them, and notices when the white that it assumed cannot be right."""

    def __init__(self, white: float | None = None) -> None:
        self.white = white  # by --image-white
        self._first: SampleFile | None = None
        self._assumed: set[float] = set()
        self._lowest = np.inf
        self._highest = -np.inf

    def scaled(self, values: Array, file: SampleFile) -> Array:
        """As floats from 0 to 255."""
        is_float = values.dtype.kind == "f"
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        if self.white:
            white = self.white
        elif is_float:
            white = 1 if values.max() <= 1 else 255
        else:
            white = _WHITE_16_BIT
        self.see(float(values.min()), float(values.max()), file, white)
        return values.clip(0, white) / np.float32(white / 255)

    def see(
        self, lowest: float, highest: float, file: SampleFile, white: float = _WHITE_16_BIT
    ) -> None:
        self._first = self._first or file
        self._assumed.add(white)
        self._lowest = min(self._lowest, lowest)
        self._highest = max(self._highest, highest)

    def warn(self, reading: Reading) -> None:
        """Once all are read: one dark picture proves nothing."""
        if self._first is None:
            return
        white = max(self._assumed)
        if self._lowest < 0 or (self._highest > white and not self.white):
            outcome = "were clipped"
        elif self._highest < _DARK_SHARE * white and not self.white:
            outcome = "came out dark or nearly black"
        elif len(self._assumed) > 1:
            outcome = "were not all scaled alike"
        else:
            return
        reading.guess(
            f"16-bit or float images, such as {self._first}, hold values from {self._lowest:g} to "
            f"{self._highest:g}. With 0 as black and {white:g} as white, they {outcome}. Give "
            "--image-white (4095 for 12 bits), or scale them in a --loader."
        )
