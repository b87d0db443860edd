"""A kernel's launch: checked at the call, and run when its turn comes."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.engine.observer import Observer
from ptxemu.host.core.buffers import Area
from ptxemu.host.core.call import Call
from ptxemu.host.core.kernel_attributes import KernelAttribute, cluster_that_was_set, kernel_attribute, largest_cluster
from ptxemu.host.core.mirrors import Mirrors
from ptxemu.host.core.modules import DeviceFunction
from ptxemu.host.core.streams import Operation, Stream, Work
from ptxemu.host.core.transfers import Copying, Filling
from ptxemu.host.link.channel import Disconnected
from ptxemu.host.status import ApiError, Status, require
from ptxemu.launch.family import LaunchFamily, freed_too_soon
from ptxemu.launch.fit import check_fit
from ptxemu.launch.given import Given
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import launch_shapes
from ptxemu.model.state import Shape
from ptxemu.runtime.children import ChildCopy, ChildFill, ChildLaunch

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
_NAP_SECONDS = 0.005
_SECONDS_ALONE = 2.0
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

    def run(self, operation: Operation) -> Iterator[Work] | None:
        self._run_alone(operation, family := self.family or LaunchFamily(self.executable, self.options))
        return None if self.family else self._descendants(family)

    def _descendants(self, family: LaunchFamily) -> Iterator[Work]:
        memory = self.process.memory

        def area(address: int, size: int) -> Area:
            if not memory.find(address):
                raise freed_too_soon(address)
            return memory.area(address, size)

        for child in family.descendants():
            if isinstance(child, ChildLaunch):
                function = self.function.module.function(family.kernels[child.kernel].function.name)
                geometry = LaunchShape(child.grid, child.block, child.shared_bytes)
                yield KernelLaunch(function, geometry, child.parameters, family=family)
            elif child.size and isinstance(child, ChildCopy):
                yield Copying(area(child.target, child.size), area(child.source, child.size))
            elif child.size and isinstance(child, ChildFill):
                yield Filling(area(child.target, child.size), bytes([child.byte]))

    def _run_alone(self, operation: Operation, family: LaunchFamily) -> None:
        process, options, observers = self.process, self.options, list[Observer]()
        for listener in process.listeners:
            options = listener.launching(operation, options, observers)
        fault = self._execute(operation, options, observers, family)
        if fault:
            process.reporter.fail(fault)
            if process.settings.faults_are_sticky:
                raise ApiError(_BY_FAULT.get(fault.kind, Status.LAUNCH_FAILED), fault.message)

    def _execute(
        self, operation: Operation, options: Options, observers: list[Observer], family: LaunchFamily
    ) -> KernelFault | None:
        process, fault = self.process, None
        given = Given(process.memory.device, np.frombuffer(bytearray(self.parameters), np.uint8))
        given.allocations |= process.memory.pointed_to_by(self.parameters)
        runner = prepare(self.executable, self.geometry.grid, self.geometry.block, given, options, observers)
        execution, mirrors = runner.execution, Mirrors(process.memory)
        alone_until = time.monotonic() + _SECONDS_ALONE

        def may_be_released(fingerprint: bytes) -> bool:
            time.sleep(_NAP_SECONDS)
            mirrors.exchange()
            with process.client.lock:
                return process.scheduler.may_be_released(operation, fingerprint, process.has_other_threads)

        def between_slices(started: int, clusters: int) -> None:
            nonlocal alone_until
            if process.client.memory.is_gone:
                raise Disconnected
            # One that counts or reads the clock as it waits never repeats a state, so it only looks slow.
            if time.monotonic() > alone_until and runner.could_poll:
                alone_until = time.monotonic() + _SECONDS_ALONE
                mirrors.exchange()
                with process.client.lock:
                    process.scheduler.start_what_is_ready()

        family.adopt(execution)
        execution.may_be_released = may_be_released
        execution.memory.on_map.append(mirrors.fetch)
        try:
            with process.client.unlocked(), runner:
                runner.run(between_slices)
        except KernelFault as raised:
            fault = raised
        mirrors.store()
        process.printed += execution.stdout
        for listener in process.listeners:
            listener.launched(operation, execution, fault)
        for warning in execution.warnings:
            process.reporter.tell_once(warning if "warning" in warning else f"warning: {warning}")
        return fault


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
        raise ApiError(
            _BY_LIMIT.get(error.limit or error.parameter or "", Status.INVALID_VALUE), error.message
        ) from None
    if math.prod(shapes.cluster or ()) > (most := largest_cluster(function)):
        reason = f"a cluster has at most {most} blocks unless `cudaFuncSetAttribute` allows more"
        raise ApiError(Status.INVALID_CLUSTER_SIZE, reason)
    return process.settings.options._replace(shared_mem=shared_bytes, cluster=cluster, cooperative=cooperative)
