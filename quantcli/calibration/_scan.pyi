from quantcli.arrays import Array

def scan(
    values: Array, after: int, table: Array, stride: int, keys: Array, /
) -> tuple[float, float] | None:
    """Fill `table` and `keys`, and return the extremes; None if any square is not finite.

    `values` is float32 [before, channels, after]; `table` is float32 [4, channels], for lows,
    highs, sums and sums of squares; `keys` is uint16, for the bin of every `stride`-th value.
    """

def count(bins: Array, keys: Array, weight: int, /) -> None:
    """Add `weight` to the int64 bin of each uint16 key."""

def merge(running: Array, table: Array, /) -> None:
    """Take a float32 table from `scan` into a float64 one of the same shape."""
