"""Clip the same small share of values from each end."""

import numpy as np

from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config
from quantcli.numerics.affine import Range


def choose(tensor: TensorStatistics, config: Config, sensitive: Range) -> Range:
    values, counts = tensor.points
    tail = counts.sum() * (1 - config.percentile / 100)
    low = values[np.searchsorted(counts.cumsum(), tail, "right")]
    high = values[::-1][np.searchsorted(counts[::-1].cumsum(), tail, "right")]
    return float(low), float(high)
