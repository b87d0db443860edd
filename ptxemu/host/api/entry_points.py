"""Finding the driver's functions by name, as clients do that are not linked with it."""

import itertools

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.libraries.catalogue import DRIVER
from ptxemu.host.status import require
from ptxemu.model.boards import CUDA_VERSION

_DEFAULT, _PER_THREAD = 0, 2
_FOUND, _NO_SUCH_NAME, _VERSION_TOO_OLD = range(3)


@api("cuGetProcAddress_v2")
def find_entry_point(
    call: Call, name: str, address: Out[Address], version: Int, flags: Size, outcome: Out[Int] | None
) -> None:
    """A plain name means the newest of `name`, `name_v2` and so on that the caller's version of CUDA has."""
    require(flags <= _PER_THREAD, f"the flags {flags:#x} mean nothing")
    exports = DRIVER.exports
    spellings = itertools.chain([name], (f"{name}_v{number}" for number in itertools.count(2)))
    symbols = itertools.takewhile(exports.__contains__, spellings)
    old_enough = [symbol for symbol in symbols if exports[symbol] <= version]
    if old_enough and (flags == _PER_THREAD or (flags == _DEFAULT and call.is_per_thread)):
        old_enough += [twin for suffix in ("_ptds", "_ptsz") if (twin := old_enough[-1] + suffix) in exports]
    address.set(call.caller.symbol(old_enough[-1], DRIVER) if old_enough else 0)
    if outcome:
        otherwise = _VERSION_TOO_OLD if name in exports else _NO_SUCH_NAME
        outcome.set(_FOUND if old_enough else otherwise)


@api("cuGetProcAddress")
def find_entry_point_v1(call: Call, name: str, address: Out[Address], version: Int, flags: Size) -> None:
    find_entry_point(call, name, address, version, flags, None)


@api("cudaGetDriverEntryPointByVersion")
def find_driver_entry_point_by_version(
    call: Call, name: str, address: Out[Address], version: UInt, flags: Size, outcome: Out[Int] | None
) -> None:
    find_entry_point(call, name, address, version, flags, outcome)


@api("cudaGetDriverEntryPoint")
def find_driver_entry_point(
    call: Call, name: str, address: Out[Address], flags: Size, outcome: Out[Int] | None
) -> None:
    find_entry_point(call, name, address, _runtime_version(call), flags, outcome)


@api("cudaDriverGetVersion cuDriverGetVersion")
def driver_version(call: Call, version: Out[Int]) -> None:
    version.set(CUDA_VERSION)


@api("cudaRuntimeGetVersion")
def runtime_version(call: Call, version: Out[Int]) -> None:
    version.set(_runtime_version(call))


@api("ptxemuLendThread")
def lend_thread(call: Call) -> None:
    call.thread.runs_callbacks = True
    call.process.lent_thread.arrive(call.caller)


def _runtime_version(call: Call) -> int:
    return 12090 if call.library.version == 12 else CUDA_VERSION
