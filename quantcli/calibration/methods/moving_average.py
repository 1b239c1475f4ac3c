"""A moving average of each batch's extremes. The one method that depends on batch order."""

import numpy as np

from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config
from quantcli.numerics.affine import Range


def choose(tensor: TensorStatistics, config: Config, sensitive: Range) -> Range:
    spans = tensor.extremes[:, 1:]
    spans = spans[np.isfinite(spans).all(1)].clip(*tensor.span)
    average = spans[0]
    for span in spans[1:]:
        average = average + config.averaging_constant * (span - average)
    return float(average[0]), float(average[1])
