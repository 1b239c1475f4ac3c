"""The true extremes: nothing that was seen gets clipped."""

from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config
from quantcli.numerics.affine import Range


def choose(tensor: TensorStatistics, config: Config, sensitive: Range) -> Range:
    return tensor.span
