"""A kernel's attributes, and how many of its blocks fit on the GPU."""

import math
import struct

from ptxemu.host.arguments import Address, In, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.kernel_attributes import (
    KernelAttribute,
    cluster_that_was_set,
    kernel_attribute,
    largest_cluster,
    set_kernel_attribute,
)
from ptxemu.host.core.modules import DeviceFunction
from ptxemu.host.declaration import api
from ptxemu.host.launch_attributes import LaunchConfig, read_launch_attributes
from ptxemu.host.parameters import check_device, check_flags
from ptxemu.host.status import Status, require
from ptxemu.launch.shapes import THREADS_PER_BLOCK
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.model.state import WARP_SIZE

# A `cudaFuncAttributes`, and the number of the attribute in each of its fields.
_ALL_ATTRIBUTES = struct.Struct("<3Q13i")
_FIELDS = 1, 2, 3, 0, *range(4, 14), 15, 14
_DISABLE_CACHING_OVERRIDE = 1
_SHARED_GRAIN = 128

_Suggestion = tuple[Out[Int], Out[Int]]
"""The number of blocks that fill the GPU, and their size."""


@api("cudaFuncGetAttributes")
def get_attributes(call: Call, address: Address, function: DeviceFunction) -> None:
    call.context.check()
    call.memory.write(address, _ALL_ATTRIBUTES.pack(*(kernel_attribute(function, each) for each in _FIELDS)))


@api("cuFuncGetAttribute")
def get_attribute(call: Call, value: Out[Int], attribute: Int, function: DeviceFunction) -> None:
    value.set(kernel_attribute(function, attribute))


@api("cudaFuncSetAttribute cuFuncSetAttribute")
def set_attribute(call: Call, function: DeviceFunction, attribute: Int, value: Int) -> None:
    call.context.check()
    set_kernel_attribute(function, attribute, value)


@api("cudaKernelSetAttributeForDevice")
def set_attribute_on(call: Call, function: DeviceFunction, attribute: Int, value: Int, device: Int) -> None:
    check_device(device)
    set_attribute(call, function, attribute, value)


@api("cudaFuncSetCacheConfig cuFuncSetCacheConfig", has_effect=False)
@api("cudaFuncSetSharedMemConfig cuFuncSetSharedMemConfig", has_effect=False)
def prefer(call: Call, function: DeviceFunction, preference: UInt) -> None:
    require(preference <= 3, f"there is no preference {preference}")


@api("cuKernelSetCacheConfig", has_effect=False)
def prefer_on(call: Call, function: DeviceFunction, preference: UInt, device: Int) -> None:
    check_device(device)
    prefer(call, function, preference)


@api("cudaFuncGetName cuFuncGetName cuKernelGetName")
def get_name(call: Call, name: Out[str], function: DeviceFunction) -> None:
    name.set(function.symbol)


@api("cudaFuncGetParamCount cuFuncGetParamCount cuKernelGetParamCount")
def count_parameters(call: Call, function: DeviceFunction, count: Out[Size]) -> None:
    count.set(len(function.executable.parameters))


@api("cudaFuncGetParamInfo cuFuncGetParamInfo cuKernelGetParamInfo")
def get_parameter(call: Call, function: DeviceFunction, index: Size, offset: Out[Size], size: Out[Size] | None) -> None:
    parameters = function.executable.parameters
    require(index < len(parameters), f"the kernel has {len(parameters)} parameters")
    offset.set(parameters[index].offset)
    if size:
        size.set(parameters[index].size)


@api("cudaOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessor")
def get_occupancy(call: Call, blocks: Out[Int], function: DeviceFunction, threads: Int, shared_bytes: Size) -> None:
    require(threads > 0, f"a block cannot have {threads} threads")
    blocks.set(_occupancy(call, function, threads, shared_bytes))


@api("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def get_occupancy_with_flags(
    call: Call, blocks: Out[Int], function: DeviceFunction, threads: Int, shared_bytes: Size, flags: UInt
) -> None:
    check_flags(flags, _DISABLE_CACHING_OVERRIDE)
    get_occupancy(call, blocks, function, threads, shared_bytes)


@api("cuOccupancyMaxPotentialBlockSize")
def suggest_block(
    call: Call,
    suggestion: _Suggestion,
    function: DeviceFunction,
    shared_bytes_for: Address,
    shared_bytes: Size,
    limit: Int,
) -> None:
    """The largest block that keeps the most threads resident. The runtime's twin is in its header."""
    require(limit >= 0, f"a block cannot have {limit} threads")
    limit = min(limit or THREADS_PER_BLOCK, kernel_attribute(function, KernelAttribute.MAX_THREADS))
    best = 0, 0
    for threads in [limit, *range((limit - 1) // WARP_SIZE * WARP_SIZE, 0, -WARP_SIZE)]:
        if shared_bytes_for:
            with call.process.client.unlocked():
                shared_bytes = call.caller.call(shared_bytes_for, threads)
        best = max(best, (_occupancy(call, function, threads, shared_bytes), threads), key=math.prod)
    grid, block = suggestion
    grid.set(best[0] * call.process.chip.multiprocessors)
    block.set(best[1])


@api("cuOccupancyMaxPotentialBlockSizeWithFlags")
def suggest_block_with_flags(
    call: Call, suggestion: _Suggestion, function: DeviceFunction, needs: tuple[Address, Size, Int], flags: UInt
) -> None:
    check_flags(flags, _DISABLE_CACHING_OVERRIDE)
    suggest_block(call, suggestion, function, *needs)


@api("cudaOccupancyAvailableDynamicSMemPerBlock cuOccupancyAvailableDynamicSMemPerBlock")
def get_spare_shared_bytes(call: Call, result: Out[Size], function: DeviceFunction, blocks: Int, threads: Int) -> None:
    require(threads > 0 and 0 < blocks <= _occupancy(call, function, threads, 0), f"{blocks} such blocks do not fit")
    # Like the driver, it forgets what the system reserves in each block.
    share = (
        (call.process.chip.shared_bytes_per_block + RESERVED_SHARED_BYTES) // blocks // _SHARED_GRAIN * _SHARED_GRAIN
    )
    allowed = kernel_attribute(function, KernelAttribute.MAX_DYNAMIC_SHARED_BYTES)
    result.set(min(share - function.static_shared_bytes, allowed))


@api("cudaOccupancyMaxActiveClusters cuOccupancyMaxActiveClusters")
def count_resident_clusters(call: Call, count: Out[Int], function: DeviceFunction, config: In[LaunchConfig]) -> None:
    shape, _ = read_launch_attributes(call, config)
    declared = function.executable.function.directives.get("reqnctapercluster", [1])
    blocks = math.prod(map(int, shape.cluster or cluster_that_was_set(function) or declared))
    require(0 < blocks <= largest_cluster(function), f"no cluster has {blocks} blocks", Status.INVALID_CLUSTER_SIZE)
    count.set(_resident_clusters(call, function, config, blocks))


@api("cudaOccupancyMaxPotentialClusterSize cuOccupancyMaxPotentialClusterSize")
def suggest_cluster(call: Call, size: Out[Int], function: DeviceFunction, config: In[LaunchConfig]) -> None:
    sizes = range(largest_cluster(function), 0, -1)
    size.set(next((each for each in sizes if _resident_clusters(call, function, config, each)), 0))


def _resident_clusters(call: Call, function: DeviceFunction, config: LaunchConfig, blocks: int) -> int:
    chip, (shape, _) = call.process.chip, read_launch_attributes(call, config)
    require(threads := math.prod(shape.block), "a block has no threads")
    if chip.architecture < 90 or not _occupancy(call, function, threads, shape.shared_bytes):
        return 0
    registers = kernel_attribute(function, KernelAttribute.REGISTERS)
    return chip.resident_blocks(threads, registers, function.static_shared_bytes + shape.shared_bytes, blocks) // blocks


def _occupancy(call: Call, function: DeviceFunction, threads: int, shared_bytes: int) -> int:
    most_shared_bytes = kernel_attribute(function, KernelAttribute.MAX_DYNAMIC_SHARED_BYTES)
    if threads > THREADS_PER_BLOCK or shared_bytes > most_shared_bytes:
        return 0
    registers = kernel_attribute(function, KernelAttribute.REGISTERS)
    return call.process.chip.occupancy(threads, registers, function.static_shared_bytes + shared_bytes)
