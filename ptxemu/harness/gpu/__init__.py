"""Runs a launch on a real GPU, to compare ptxemu with it. It alone uses NVIDIA's package cuda-bindings."""

from ptxemu.base.errors import LaunchError
from ptxemu.base.extras import how_to_install

try:
    from ptxemu.harness.gpu.device import Gpu
    from ptxemu.harness.gpu.driver import DriverError
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "cuda":
        raise
    raise LaunchError("using a GPU needs NVIDIA's cuda-bindings", hint=how_to_install("gpu")) from None

__all__ = ["DriverError", "Gpu"]
