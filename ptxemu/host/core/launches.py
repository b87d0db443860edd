"""A kernel's launch: checked at the call, and run when its turn comes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import LaunchError
from ptxemu.engine.observer import Observer
from ptxemu.host.core.buffers import Area
from ptxemu.host.core.call import Call
from ptxemu.host.core.crowds import CrowdCheck
from ptxemu.host.core.kernel_attributes import KernelAttribute, cluster_that_was_set, kernel_attribute, largest_cluster
from ptxemu.host.core.limits import PENDING_LAUNCHES, limit_of
from ptxemu.host.core.modules import DeviceFunction
from ptxemu.host.core.running import RunningKernel
from ptxemu.host.core.streams import Operation, Stream, Work, WorkPart
from ptxemu.host.core.transfers import Copying, Filling
from ptxemu.host.status import ApiError, Status, require
from ptxemu.launch.family import LaunchFamily, freed_too_soon
from ptxemu.launch.fit import check_fit
from ptxemu.launch.given import Given
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import launch_shapes
from ptxemu.model.state import Shape
from ptxemu.runtime.children import ChildCopy, ChildLaunch, ChildWork, QueuedChild

_BY_LIMIT = {
    "grid": Status.INVALID_CONFIGURATION,
    "block": Status.INVALID_CONFIGURATION,
    "cooperative": Status.COOPERATIVE_LAUNCH_TOO_LARGE,
    "cluster": Status.INVALID_CLUSTER_SIZE,
    "registers": Status.OUT_OF_RESOURCES,
    "chip": Status.NO_BINARY_FOR_GPU,
}
_BY_FAULT = {
    "out-of-bounds": Status.ILLEGAL_ADDRESS,
    "stack-overflow": Status.ILLEGAL_ADDRESS,
    "misaligned": Status.MISALIGNED_ADDRESS,
    "assert": Status.ASSERT,
    "deadlock": Status.LAUNCH_TIMEOUT,
    "step-limit": Status.LAUNCH_TIMEOUT,
    "invalid-operand": Status.ILLEGAL_INSTRUCTION,
}
_SHAPES_REMEMBERED = 256


class LaunchShape(NamedTuple):
    grid: Shape
    block: Shape
    shared_bytes: int = 0
    cluster: Shape | None = None
    cooperative: bool = False


@dataclass(eq=False)
class KernelLaunch(Work):
    """Making one checks it. `parameters` are laid out as the kernel declares them."""

    function: DeviceFunction
    geometry: LaunchShape
    parameters: bytes
    attributes: dict[int, bytes] = field(default_factory=dict)
    """Those of `cudaLaunchKernelEx`, by their number."""
    family: LaunchFamily | None = None
    """If a kernel launched it."""

    def __post_init__(self) -> None:
        function, geometry = self.function, self.geometry
        self.process, self.executable = function.module.process, function.executable
        if geometry not in function.options_by_shape:
            if len(function.options_by_shape) >= _SHAPES_REMEMBERED:
                function.options_by_shape.clear()
            function.options_by_shape[geometry] = _checked_options(function, geometry)
        self.options = function.options_by_shape[geometry]

    def run(self, operation: Operation) -> Iterator[WorkPart] | None:
        most_pending = limit_of(operation.stream.context, PENDING_LAUNCHES)
        family = self.family or LaunchFamily(self.executable, self.options, most_pending)
        self._run_alone(operation, family)
        children = family.take_children()
        return self._parts_for(children, family) if children else None

    def _parts_for(self, children: list[QueuedChild], family: LaunchFamily) -> Iterator[WorkPart]:
        """Each is made when its turn has come, since its memory may have been freed by then."""
        parts: list[WorkPart] = []
        for child, after in children:
            parts.append(WorkPart(self._work_for(child, family), [parts[each] for each in after]))
            yield parts[-1]

    def _work_for(self, child: ChildWork, family: LaunchFamily) -> Work:
        def area(address: int, size: int) -> Area:
            if not self.process.memory.find(address):
                raise freed_too_soon(address)
            return self.process.memory.area(address, size)

        if isinstance(child, ChildLaunch):
            function = self.function.module.function(family.kernels[child.kernel].function.name)
            geometry = LaunchShape(child.grid, child.block, child.shared_bytes)
            return KernelLaunch(function, geometry, child.parameters, family=family)
        if not child.size:
            return Work()
        if isinstance(child, ChildCopy):
            return Copying(area(child.target, child.size), area(child.source, child.size))
        return Filling(area(child.target, child.size), bytes([child.byte]))

    def _run_alone(self, operation: Operation, family: LaunchFamily) -> None:
        process, options, observers = self.process, self.options, list[Observer]()
        for listener in process.listeners:
            options = listener.launching(operation, options, observers)
        crowds = CrowdCheck(process.memory.shared, observers) if process.memory.shared.crowds else None

        given = Given(process.memory.device, np.frombuffer(bytearray(self.parameters), np.uint8))
        given.allocations |= process.memory.pointed_to_by(self.parameters)
        runner = prepare(self.executable, self.geometry.grid, self.geometry.block, given, options, observers)
        family.adopt(execution := runner.execution)
        fault = RunningKernel(process, operation, runner).run()
        if crowds and not fault:
            fault = crowds.fault(execution.program)

        for listener in process.listeners:
            listener.launched(operation, execution, fault)
        for warning in execution.warnings:
            process.reporter.tell_once(warning if "warning" in warning else f"warning: {warning}")
        if fault:
            process.reporter.fail(fault)
            if process.settings.faults_are_sticky:
                raise ApiError(_BY_FAULT.get(fault.kind, Status.LAUNCH_FAILED), fault.message)


def launch(
    call: Call,
    function: DeviceFunction,
    geometry: LaunchShape,
    parameters: bytes,
    stream: Stream,
    attributes: dict[int, bytes] | None = None,
) -> None:
    try:
        work = KernelLaunch(function, geometry, parameters, attributes or {})
    except ApiError as error:
        # `<<<...>>>` returns nothing, so this is the error that programs most often miss.
        if type(error) is ApiError:
            call.process.reporter.tell_once(
                f"warning: `{plain_name(function.symbol)}` was not launched: {error.reason}"
            )
        if stream.capture:
            stream.capture.forbid("a launch that fails")
        raise
    call.submit(work, stream)


def gather_parameters(call: Call, function: DeviceFunction, pointers: int) -> bytes:
    """From an array with the address of each argument. They are copied now, so the program may change them."""
    if not (declared := function.executable.function.prototype.parameters):
        return b""
    require(pointers, "the kernel has parameters, and is given no arguments")
    addresses = call.memory.words(pointers, len(declared))
    values = call.memory.gather([(address, each.size) for address, each in zip(addresses, declared, strict=True)])
    window, taken = bytearray(function.parameter_bytes), 0
    for each in declared:
        window[each.address : each.address + each.size] = values[taken : taken + each.size]
        taken += each.size
    return bytes(window)


def _checked_options(function: DeviceFunction, shape: LaunchShape) -> Options:
    process, executable = function.module.process, function.executable
    grid, block, shared_bytes, cluster, cooperative = shape
    cluster, directives = cluster or cluster_that_was_set(function), executable.function.directives
    if shared_bytes > (most := kernel_attribute(function, KernelAttribute.MAX_DYNAMIC_SHARED_BYTES)):
        reason = f"it asks for {shared_bytes} bytes of dynamic shared memory, and may have {most}"
        raise ApiError(Status.INVALID_VALUE, f"{reason} unless `cudaFuncSetAttribute` allows more")
    try:
        shapes = launch_shapes(grid, block, cluster, directives, process.chip)
        target = executable.assembly.target
        check_fit(function.program, target, directives, process.chip, shapes, shared_bytes, cooperative=cooperative)
    except LaunchError as error:
        status = _BY_LIMIT.get(error.limit or error.parameter or "", Status.INVALID_VALUE)
        raise ApiError(status, error.message) from None
    if math.prod(shapes.cluster or ()) > (most := largest_cluster(function)):
        reason = f"a cluster has at most {most} blocks unless `cudaFuncSetAttribute` allows more"
        raise ApiError(Status.INVALID_CLUSTER_SIZE, reason)
    return process.settings.options._replace(shared_mem=shared_bytes, cluster=cluster, cooperative=cooperative)
