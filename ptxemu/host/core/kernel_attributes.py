"""What a program can ask of a kernel, and set on it."""

import enum
import math

from ptxemu.host.core.modules import DeviceFunction
from ptxemu.host.status import ApiError, Status, require
from ptxemu.launch.shapes import THREADS_PER_BLOCK
from ptxemu.model import pressure, register_budget
from ptxemu.model.chips import SHARED_BYTES_WITHOUT_OPT_IN, most_registers
from ptxemu.model.state import WARP_SIZE, Shape

_USUAL_REGISTERS = 32


class KernelAttribute(enum.IntEnum):
    MAX_THREADS = 0
    STATIC_SHARED_BYTES = 1
    CONST_BYTES = 2
    LOCAL_BYTES = 3
    REGISTERS = 4
    PTX_VERSION = 5
    BINARY_VERSION = 6
    CACHES_GLOBAL_LOADS = 7
    MAX_DYNAMIC_SHARED_BYTES = 8
    PREFERRED_CARVEOUT = 9
    NEEDS_CLUSTER = 10
    CLUSTER_WIDTH = 11
    CLUSTER_HEIGHT = 12
    CLUSTER_DEPTH = 13
    ALLOWS_LARGE_CLUSTERS = 14
    CLUSTER_SCHEDULING = 15


_CLUSTER_AXES = KernelAttribute.CLUSTER_WIDTH, KernelAttribute.CLUSTER_HEIGHT, KernelAttribute.CLUSTER_DEPTH


def kernel_attribute(function: DeviceFunction, attribute: int) -> int:
    if attribute in function.attributes:
        return function.attributes[attribute]
    executable = function.executable
    directives = executable.function.directives
    match attribute:
        case KernelAttribute.MAX_THREADS:
            declared = directives.get("reqntid") or directives.get("maxntid") or [THREADS_PER_BLOCK]
            needed = _registers(function)
            sizes = range(THREADS_PER_BLOCK, 0, -WARP_SIZE)
            return min(math.prod(map(int, declared)), next(each for each in sizes if most_registers(each) >= needed))
        case KernelAttribute.STATIC_SHARED_BYTES:
            return function.static_shared_bytes
        case KernelAttribute.CONST_BYTES:
            return executable.storage.placement.const_bytes
        case KernelAttribute.LOCAL_BYTES:
            return function.program.functions[0].local_bytes
        case KernelAttribute.REGISTERS:
            return _registers(function)
        case KernelAttribute.PTX_VERSION:
            return executable.assembly.target.architecture
        case KernelAttribute.BINARY_VERSION:
            return function.module.process.chip.architecture
        case KernelAttribute.MAX_DYNAMIC_SHARED_BYTES:
            return max(SHARED_BYTES_WITHOUT_OPT_IN - function.static_shared_bytes, 0)
        case KernelAttribute.PREFERRED_CARVEOUT:
            return -1
        case KernelAttribute.NEEDS_CLUSTER:
            return int("explicitcluster" in directives)
        case _ if attribute in _CLUSTER_AXES:
            shape = [*directives["reqnctapercluster"], 1, 1] if "reqnctapercluster" in directives else [0, 0, 0]
            return int(shape[attribute - KernelAttribute.CLUSTER_WIDTH])
    require(attribute in set(KernelAttribute), f"a kernel has no attribute {attribute}")
    return 0


def set_kernel_attribute(function: DeviceFunction, attribute: int, value: int) -> None:
    match attribute:
        case KernelAttribute.MAX_DYNAMIC_SHARED_BYTES:
            allowed = range(function.module.process.chip.shared_bytes_per_block - function.static_shared_bytes + 1)
        case KernelAttribute.PREFERRED_CARVEOUT:
            allowed = range(-1, 101)
        case KernelAttribute.ALLOWS_LARGE_CLUSTERS:
            allowed = range(1 << 31)
        case KernelAttribute.CLUSTER_SCHEDULING:
            allowed = range(3)
        case _ if attribute in _CLUSTER_AXES:
            is_fixed = "reqnctapercluster" in function.executable.function.directives
            require(not is_fixed, "the kernel was compiled with a cluster shape")
            allowed = range(1 << 31)
        case _:
            raise ApiError(Status.INVALID_VALUE, f"attribute {attribute} cannot be set")
    require(value in allowed, f"it must be from {allowed[0]} to {allowed[-1]}, not {value}")
    function.attributes[attribute] = value
    function.options_by_shape.clear()


def cluster_that_was_set(function: DeviceFunction) -> Shape | None:
    x, y, z = (function.attributes.get(axis, 0) for axis in _CLUSTER_AXES)
    return (x, y, z) if x or y or z else None


def largest_cluster(function: DeviceFunction) -> int:
    """Every chip with clusters takes 8 blocks. A kernel must opt in to more."""
    return 16 if function.attributes.get(KernelAttribute.ALLOWS_LARGE_CLUSTERS) else 8


def _registers(function: DeviceFunction) -> int:
    """Only ptxas knows. This is a usual number, or more if the kernel is certain to need more."""
    program, needed = function.program, _USUAL_REGISTERS
    if program.derived(pressure.ceiling_of_registers) > needed:
        needed = max(needed, program.derived(pressure.fewest_registers)[0])
    return min(needed, register_budget.declared_limit(function.executable.function.directives))
