"""A handle, and the settings that it carries from one call to the next."""

from dataclasses import dataclass

from ptxemu.host import blas_status
from ptxemu.host.arguments import Address, Int, Out
from ptxemu.host.core.call import Call
from ptxemu.host.core.handles import Handle
from ptxemu.host.declaration import api
from ptxemu.host.status import require

HALF_MATH, TF32_MATH = 1, 3
"""The math modes that let a product of floats round its inputs."""

_NO_REDUCED_PRECISION_SUMS = 16
_WORKSPACE_ALIGNMENT = 256


@dataclass(eq=False)
class Blas(Handle):
    if_invalid = blas_status.NOT_INITIALIZED

    stream: int = 0
    scalars_are_on_device: bool = False
    math_mode: int = 0
    atomics_mode: int = 0

    @property
    def math(self) -> int:
        """The mode without its flag."""
        return self.math_mode & ~_NO_REDUCED_PRECISION_SUMS


class BlasLt(Handle):
    if_invalid = blas_status.NOT_INITIALIZED


@api("cublasCreate_v2")
def create(call: Call, handle: Out[Blas]) -> None:
    require(not call.current_context.ruin, "the context is ruined", blas_status.NOT_INITIALIZED)
    handle.set(Blas())


@api("cublasDestroy_v2")
def destroy(call: Call, handle: Blas) -> None:
    call.process.handles.remove(handle)
    call.synchronize()


@api("cublasLtCreate")
def create_light(call: Call, handle: Out[BlasLt]) -> None:
    handle.set(BlasLt())


@api("cublasLtDestroy")
def destroy_light(call: Call, handle: BlasLt) -> None:
    call.process.handles.remove(handle)


@api("cublasSetStream_v2")
def set_stream(call: Call, handle: Blas, stream: Address) -> None:
    handle.stream = stream


@api("cublasGetStream_v2")
def get_stream(call: Call, handle: Blas, stream: Out[Address]) -> None:
    stream.set(handle.stream)


@api("cublasSetPointerMode_v2")
def set_pointer_mode(call: Call, handle: Blas, mode: Int) -> None:
    require(mode in (0, 1), f"there is no pointer mode {mode}")
    handle.scalars_are_on_device = bool(mode)


@api("cublasGetPointerMode_v2")
def get_pointer_mode(call: Call, handle: Blas, mode: Out[Int]) -> None:
    mode.set(handle.scalars_are_on_device)


@api("cublasSetMathMode")
def set_math_mode(call: Call, handle: Blas, mode: Int) -> None:
    require(0 <= mode < 2 * _NO_REDUCED_PRECISION_SUMS, f"there is no math mode {mode}")
    handle.math_mode = mode


@api("cublasGetMathMode")
def get_math_mode(call: Call, handle: Blas, mode: Out[Int]) -> None:
    mode.set(handle.math_mode)


@api("cublasSetAtomicsMode")
def set_atomics_mode(call: Call, handle: Blas, mode: Int) -> None:
    require(mode in (0, 1), f"there is no atomics mode {mode}")
    handle.atomics_mode = mode


@api("cublasGetAtomicsMode")
def get_atomics_mode(call: Call, handle: Blas, mode: Out[Int]) -> None:
    mode.set(handle.atomics_mode)


@api("cublasSetWorkspace_v2", has_effect=False)
def set_workspace(call: Call, handle: Blas, address: Address) -> None:
    require(address % _WORKSPACE_ALIGNMENT == 0, f"a workspace must be aligned to {_WORKSPACE_ALIGNMENT} bytes")


@api("cublasGetVersion_v2")
def get_version(call: Call, handle: Blas | None, version: Out[Int]) -> None:
    version.set(version_of(call))


@api("cublasLtGetVersion")
def version_of(call: Call) -> int:
    return call.library.version * 10_000


@api("cublasGetProperty cublasLtGetProperty")
def get_property(call: Call, part: Int, value: Out[Int]) -> None:
    require(0 <= part <= 2, f"a version has no part {part}")
    value.set(0 if part else call.library.version)


@api("cublasGetStatusName cublasLtGetStatusName")
def status_name(call: Call, code: Int) -> int:
    name = f"CUBLAS_STATUS_{blas_status.NAMES[code][0]}" if code in blas_status.NAMES else "<unknown>"
    return call.caller.constant(name)


@api("cublasGetStatusString cublasLtGetStatusString")
def status_string(call: Call, code: Int) -> int:
    return call.caller.constant(blas_status.NAMES[code][1] if code in blas_status.NAMES else "<unknown>")
