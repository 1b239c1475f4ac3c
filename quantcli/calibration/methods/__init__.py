"""Ways to choose a tensor's range. Each reads the same statistics, and is one file."""

from collections.abc import Callable

from quantcli.calibration.methods import entropy, minmax, moving_average, mse, percentile
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config, Method
from quantcli.numerics.affine import UNBOUNDED, Range

# The third argument is the range outside which no reader can tell values apart.
METHODS: dict[Method, Callable[[TensorStatistics, Config, Range], Range]] = {
    "minmax": minmax.choose,
    "moving-average": moving_average.choose,
    "percentile": percentile.choose,
    "entropy": entropy.choose,
    "mse": mse.choose,
}


def choose_range(
    tensor: TensorStatistics, method: Method, config: Config, sensitive: Range = UNBOUNDED
) -> Range:
    low, high = METHODS[method](tensor, config, sensitive)
    # A step of slack, so that rounding the zero point cannot pull the range inside the limit.
    step = (min(max(high, 0), sensitive[1]) - max(min(low, 0), sensitive[0])) / 254
    floor, ceiling = sensitive[0] - step, sensitive[1] + step
    return min(max(low, floor), ceiling), max(min(high, ceiling), floor)


def auto_method(around_convolutions: bool) -> Method:
    """Feature maps have long thin tails. A transformer's rare large values carry its signal."""
    return "mse" if around_convolutions else "minmax"
