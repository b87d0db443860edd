"""A routine as work in a stream."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ptxemu.base.errors import FaultKind, KernelFault
from ptxemu.host import blas_status
from ptxemu.host.blas.handles import Blas
from ptxemu.host.blas.operands import BlasArray, Scalar
from ptxemu.host.core.buffers import Area
from ptxemu.host.core.call import Call
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation, Work
from ptxemu.host.status import ApiError, Status

_FAULTS: dict[int, FaultKind] = {Status.ILLEGAL_ADDRESS: "out-of-bounds", Status.MISALIGNED_ADDRESS: "misaligned"}


@dataclass(eq=False)
class Routine(Work):
    """`inputs` can depend on a scalar that is on the device: a factor of zero leaves its matrix unread."""

    process: Process
    name: str
    compute: Callable[[], None]
    inputs: Callable[[], Iterable[BlasArray]]
    outputs: Sequence[BlasArray]

    @property
    def reads(self) -> Sequence[Area]:  # type: ignore[override]
        return _areas(self.inputs)

    @property
    def writes(self) -> Sequence[Area]:  # type: ignore[override]
        return _areas(lambda: self.outputs)

    def run(self, operation: Operation) -> None:
        try:
            with np.errstate(all="ignore"):
                self.compute()
        except ApiError as error:
            # On a GPU, one of the library's kernels would fault, or overrun unseen.
            kind = _FAULTS.get(error.status, "out-of-bounds")
            self.process.reporter.fail(KernelFault(kind, f"in `{self.name}`, {error.reason}"))
            if self.process.settings.faults_are_sticky:
                raise


def submit(
    call: Call,
    handle: Blas,
    compute: Callable[[], None],
    inputs: Sequence[BlasArray | Scalar] | Callable[[], Sequence[BlasArray | Scalar]],
    outputs: Sequence[BlasArray],
) -> None:
    """The call waits if a result goes to the host."""

    def operands() -> Iterable[BlasArray]:
        for each in inputs() if callable(inputs) else inputs:
            yield from each.operands if isinstance(each, Scalar) else [each]

    routine = Routine(call.process, call.site.function, compute, operands, outputs)
    call.submit(routine, call.stream(handle.stream), wait=any(each.is_the_hosts for each in outputs))


def check_arguments(call: Call, validity: dict[int, bool]) -> None:
    """By their places after the handle. As in every BLAS, the first that is wrong is named on standard output."""
    if wrong := [place for place, is_valid in validity.items() if not is_valid]:
        routine = call.site.function.removeprefix("cublas").upper()
        complaint = f" ** On entry to {routine:6} parameter number {min(wrong)} had an illegal value\n"
        call.process.printed += complaint.encode()
        call.show_printed()
        raise ApiError(blas_status.INVALID_VALUE, f"argument {min(wrong)} is not valid")


def _areas(operands: Callable[[], Iterable[BlasArray]]) -> list[Area]:
    """What cannot be found yet, or at all, is left out. Running it reports that."""
    areas = []
    with contextlib.suppress(ApiError):
        for each in operands():
            areas.append(each.area)
    return areas
