"""Calls to the CUDA driver."""

from typing import Any

from cuda.bindings import driver as cuda

from ptxemu.base.errors import LaunchError

__all__ = ["DriverError", "call", "constant", "cuda"]


class DriverError(LaunchError):
    """`status` is the driver's name for what went wrong."""

    def __init__(self, function: str, status: str) -> None:
        super().__init__(f"the GPU's driver answered {status} to {function}")
        self.status = status


def call(function: str, *arguments: Any) -> Any:
    """The first thing that the function returns besides its status."""
    status, *results = getattr(cuda, function)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise DriverError(function, status.name)
    return results[0] if results else None


def constant(enumeration: Any, ending: str) -> Any:
    """The member whose name ends so: `constant(cuda.CUaddress_mode, "clamp")` is CU_TR_ADDRESS_MODE_CLAMP."""
    names = [name for name in enumeration.__members__ if name.endswith(f"_{ending.upper()}")]
    return getattr(enumeration, min(names, key=len))
