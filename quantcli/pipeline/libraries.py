"""Around a public function: load the user's operator libraries, and name a sample that fails."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec

from quantcli.data.trial import naming_bad_samples
from quantcli.report_types import Report
from quantcli.runtimes.ort.custom_ops import custom_ops

P = ParamSpec("P")


def with_custom_ops(function: Callable[P, Report]) -> Callable[P, Report]:
    """For a function with a `config` argument."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Report:
        config = inspect.signature(function).bind(*args, **kwargs).arguments.get("config")
        with custom_ops(config.custom_ops if config else ()), naming_bad_samples():
            return function(*args, **kwargs)

    return run
