"""Every way to launch a kernel."""

from ptxemu.host.arguments import Address, In, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.launches import LaunchShape, gather_parameters, launch
from ptxemu.host.core.modules import DeviceFunction
from ptxemu.host.core.streams import Stream
from ptxemu.host.declaration import api
from ptxemu.host.launch_attributes import LaunchConfig, read_launch_attributes
from ptxemu.host.parameters import Dim3
from ptxemu.host.status import Status, require

_END, _BUFFER, _BUFFER_SIZE = range(3)


@api("cudaLaunchKernel __cudaLaunchKernel")
def launch_kernel(
    call: Call, function: DeviceFunction, grid: Dim3, block: Dim3, arguments: Address, shared: Size, stream: Stream
) -> None:
    geometry = LaunchShape(grid.shape, block.shape, shared)
    launch(call, function, geometry, gather_parameters(call, function, arguments), stream)


@api("cudaLaunchCooperativeKernel")
def launch_cooperative(
    call: Call, function: DeviceFunction, grid: Dim3, block: Dim3, arguments: Address, shared: Size, stream: Stream
) -> None:
    geometry = LaunchShape(grid.shape, block.shape, shared, cooperative=True)
    launch(call, function, geometry, gather_parameters(call, function, arguments), stream)


@api("cudaLaunchKernelExC")
def launch_with_attributes(call: Call, config: In[LaunchConfig], function: DeviceFunction, arguments: Address) -> None:
    geometry, attributes = read_launch_attributes(call, config)
    parameters = gather_parameters(call, function, arguments)
    launch(call, function, geometry, parameters, call.stream(config.stream), attributes)


@api("cuLaunchKernelEx")
def driver_launch_with_attributes(
    call: Call, config: In[LaunchConfig], function: DeviceFunction, arguments: Address, extra: Address
) -> None:
    geometry, attributes = read_launch_attributes(call, config)
    parameters = driver_parameters(call, function, arguments, extra)
    launch(call, function, geometry, parameters, call.stream(config.stream), attributes)


@api("cuLaunchKernel")
def driver_launch(
    call: Call,
    function: DeviceFunction,
    grid: tuple[UInt, UInt, UInt],
    block: tuple[UInt, UInt, UInt],
    shared: UInt,
    stream: Stream,
    arguments: Address,
    extra: Address,
) -> None:
    launch(
        call, function, LaunchShape(grid, block, shared), driver_parameters(call, function, arguments, extra), stream
    )


@api("cuLaunchCooperativeKernel")
def driver_launch_cooperative(
    call: Call,
    function: DeviceFunction,
    grid: tuple[UInt, UInt, UInt],
    block: tuple[UInt, UInt, UInt],
    shared: UInt,
    stream: Stream,
    arguments: Address,
) -> None:
    geometry = LaunchShape(grid, block, shared, cooperative=True)
    launch(call, function, geometry, gather_parameters(call, function, arguments), stream)


def driver_parameters(call: Call, function: DeviceFunction, arguments: int, extra: int) -> bytes:
    """`extra` is a list of keys and values, which can give all the parameters as one buffer."""
    options: dict[int, int] = {}
    while extra and (key := call.memory.word(extra)) != _END:
        require(key in (_BUFFER, _BUFFER_SIZE), f"`extra` has the key {key:#x}")
        options[key], extra = call.memory.word(extra + 8), extra + 16
    if not options:
        return gather_parameters(call, function, arguments)
    require(len(options) == 2 and not arguments, "`extra` needs a buffer and its size, and no other arguments")
    given, needed = call.memory.word(options[_BUFFER_SIZE]), function.parameter_bytes
    require(given >= needed, f"the kernel has {needed} bytes of parameters, not {given}", Status.OUT_OF_RESOURCES)
    return call.memory.read(options[_BUFFER], needed)
