"""A kernel's launch: checked at the call, and run when its turn comes."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.engine.observer import Observer
from ptxemu.host.core.call import Call
from ptxemu.host.core.mirrors import Mirrors
from ptxemu.host.core.modules import DEFAULT_SHARED_BYTES, DeviceFunction
from ptxemu.host.core.streams import Operation, Stream, Work
from ptxemu.host.link.channel import Disconnected
from ptxemu.host.status import ApiError, Status, require
from ptxemu.launch.fit import check_fit
from ptxemu.launch.given import Given
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import launch_shapes
from ptxemu.model.state import Shape

MAX_DYNAMIC_SHARED, REQUIRED_CLUSTER_WIDTH, NON_PORTABLE_CLUSTERS = 8, 11, 14
"""The numbers of attributes that a program can set on a kernel."""
PORTABLE_CLUSTER_BLOCKS = 8

_BY_LIMIT = {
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

    def __post_init__(self) -> None:
        function, geometry = self.function, self.geometry
        self.process, self.executable = function.module.process, function.executable
        cluster = geometry.cluster or required_cluster(function)
        self.options = self.process.settings.options._replace(
            shared_mem=geometry.shared_bytes, cluster=cluster, cooperative=geometry.cooperative
        )
        if geometry.shared_bytes > (most := max_dynamic_shared_bytes(function)):
            reason = f"it asks for {geometry.shared_bytes} bytes of dynamic shared memory, and may have {most}"
            raise ApiError(Status.INVALID_VALUE, f"{reason} unless `cudaFuncSetAttribute` allows more")
        try:
            chip, directives = self.process.chip, self.executable.function.directives
            shapes = launch_shapes(geometry.grid, geometry.block, cluster, directives, chip)
            target, shape = self.executable.assembly.target, shapes.cluster
            check_fit(
                function.program,
                target,
                directives,
                chip,
                shapes,
                geometry.shared_bytes,
                cooperative=geometry.cooperative,
            )
        except LaunchError as error:
            raise ApiError(_BY_LIMIT.get(error.limit or "", Status.INVALID_VALUE), error.message) from None
        if shape and np.prod(shape) > PORTABLE_CLUSTER_BLOCKS and not function.attributes.get(NON_PORTABLE_CLUSTERS):
            reason = f"a cluster has at most {PORTABLE_CLUSTER_BLOCKS} blocks unless `cudaFuncSetAttribute` allows more"
            raise ApiError(Status.INVALID_CLUSTER_SIZE, reason)

    def run(self, operation: Operation) -> None:
        process, options, observers = self.process, self.options, list[Observer]()
        for listener in process.listeners:
            options = listener.launching(operation, options, observers)
        fault = self._execute(operation, options, observers)
        if fault:
            process.reporter.fail(fault)
            if process.settings.faults_are_sticky:
                raise ApiError(_BY_FAULT.get(fault.kind, Status.LAUNCH_FAILED), fault.message)

    def _execute(self, operation: Operation, options: Options, observers: list[Observer]) -> KernelFault | None:
        process, fault = self.process, None
        given = Given(process.memory.device, np.frombuffer(bytearray(self.parameters), np.uint8))
        runner = prepare(self.executable, self.geometry.grid, self.geometry.block, given, options, observers)
        execution, mirrors = runner.execution, Mirrors(process.memory)

        def may_be_released(fingerprint: bytes) -> bool:
            time.sleep(_NAP_SECONDS)
            mirrors.exchange()
            with process.client.lock:
                return process.scheduler.may_be_released(operation, fingerprint, process.has_other_threads)

        def stop_if_orphaned(started: int, clusters: int) -> None:
            if process.client.memory.is_gone:
                raise Disconnected

        execution.may_be_released = may_be_released
        execution.memory.on_map.append(mirrors.fetch)
        try:
            with process.client.unlocked(), runner:
                runner.run(stop_if_orphaned)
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
            call.process.reporter.tell_once(f"warning: `{function.symbol}` was not launched: {error.reason}")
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


def max_dynamic_shared_bytes(function: DeviceFunction) -> int:
    return function.attributes.get(MAX_DYNAMIC_SHARED, max(DEFAULT_SHARED_BYTES - function.static_shared_bytes, 0))


def required_cluster(function: DeviceFunction) -> Shape | None:
    """The shape that the program has set as attributes."""
    x, y, z = (function.attributes.get(REQUIRED_CLUSTER_WIDTH + axis, 0) for axis in range(3))
    return (x, y, z) if x or y or z else None
