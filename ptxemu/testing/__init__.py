"""Tools for testing kernels. `ptxemu.testing.strategies` needs Hypothesis; what is here needs nothing more."""

from ptxemu.testing.assertions import assert_close, assert_equal
from ptxemu.testing.exploration import ScheduleDependence, explore

__all__ = ["ScheduleDependence", "assert_close", "assert_equal", "explore"]


def __dir__() -> list[str]:
    return __all__
