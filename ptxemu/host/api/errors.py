"""Asking after errors."""

from ptxemu.host.arguments import Int, Out
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.status import Status, require, status_names

_UNKNOWN = "unrecognized error code"


@api("cudaPeekAtLastError")
def peek_at_last_error(call: Call) -> int:
    """Each thread has its own. After a fault it can be cleared too, but the next call that needs the GPU sets it."""
    return call.thread.last_error


@api("cudaGetLastError")
def take_last_error(call: Call) -> int:
    status, call.thread.last_error = peek_at_last_error(call), Status.SUCCESS
    return status


@api("cudaGetErrorName")
def runtime_error_name(call: Call, status: Int) -> int:
    names = status_names().get(status)
    return call.caller.constant(names.runtime if names and names.runtime else _UNKNOWN)


@api("cudaGetErrorString")
def runtime_error_string(call: Call, status: Int) -> int:
    names = status_names().get(status)
    return call.caller.constant(names.description if names and names.runtime else _UNKNOWN)


@api("cuGetErrorName")
def driver_error_name(call: Call, status: Int, name: Out[str | None]) -> None:
    names = status_names().get(status)
    name.set(names.driver if names else None)
    require(names and names.driver, _UNKNOWN)


@api("cuGetErrorString")
def driver_error_string(call: Call, status: Int, text: Out[str | None]) -> None:
    names = status_names().get(status)
    text.set(names.description if names and names.driver else None)
    require(names and names.driver, _UNKNOWN)
