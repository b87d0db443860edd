"""The one device: what it says of itself, its limits, and the runtime's view of its primary context."""

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core import properties
from ptxemu.host.core.call import Call
from ptxemu.host.core.limits import HEAP_SIZE, STACK_SIZE, as_granted, limit_of
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_context_flags, check_device
from ptxemu.host.status import ApiError, Status, require

_MAPS_HOST_MEMORY = 8
_CONTEXT_FLAGS_ARE_VALID = 1
_BUS_ID = "0000:00:00.0"
_LARGEST_STACK = 512 << 10


@api("cudaGetDeviceCount cuDeviceGetCount")
def count_devices(call: Call, count: Out[Int]) -> None:
    count.set(1)


@api("cudaGetDevice cudaChooseDevice")
def current_device(call: Call, device: Out[Int]) -> None:
    device.set(0)


@api("cudaSetDevice")
def set_device(call: Call, device: Int) -> None:
    check_device(device)
    call.thread.contexts[-1:] = [call.process.primary_context]
    call.current_context  # noqa: B018 (asking for it starts it)


@api("cudaInitDevice")
def initialize_device(call: Call, device: Int, context_flags: UInt, flags: UInt) -> None:
    """It does not become the thread's current one."""
    check_device(device)
    call.process.initialize()
    context = call.process.primary_context
    if flags & _CONTEXT_FLAGS_ARE_VALID:
        check_context_flags(context_flags)
        context.flags = context_flags
    if not context.is_active:
        context.retain()


@api("cudaSetValidDevices")
def set_valid_devices(call: Call, devices: Out[Int] | None, count: Int) -> None:
    for device in devices.read(count) if devices else ():
        check_device(device)


@api("cudaGetDeviceProperties cudaGetDeviceProperties_v2")
def get_properties(call: Call, address: Address, device: Int) -> None:
    check_device(device)
    call.memory.write(address, properties.device_properties(call.process.chip, call.library.version))


@api("cudaDeviceGetAttribute cuDeviceGetAttribute")
def get_attribute(call: Call, value: Out[Int], attribute: Int, device: Int) -> None:
    check_device(device)
    attributes = properties.attributes(call.process.chip)
    require(attribute in attributes, f"a device has no attribute {attribute}")
    value.set(attributes[attribute])


@api("cudaDeviceGetPCIBusId cuDeviceGetPCIBusId")
def get_bus_id(call: Call, text: Address, room: Int, device: Int) -> None:
    check_device(device)
    call.memory.write_string(text, room, _BUS_ID.encode())


@api("cudaDeviceGetByPCIBusId cuDeviceGetByPCIBusId")
def find_by_bus_id(call: Call, device: Out[Int], bus_id: str) -> None:
    require(bus_id and not bus_id.strip("0:."), f"there is no device at {bus_id}", Status.INVALID_DEVICE)
    device.set(0)


@api("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer")
def can_access_peer(call: Call, answer: Out[Int], device: Int, peer: Int) -> None:
    check_device(device)
    check_device(peer)
    answer.set(0)


@api("cudaDeviceEnablePeerAccess cudaDeviceDisablePeerAccess")
def use_peer(call: Call, peer: Int) -> None:
    check_device(peer)
    raise ApiError(Status.PEER_ACCESS_UNSUPPORTED, "a device is not its own peer")


@api("cudaSetDeviceFlags cuCtxSetFlags", has_effect=False)
def set_flags(call: Call, flags: UInt) -> None:
    check_context_flags(flags)
    call.context.flags = flags


@api("cudaGetDeviceFlags cuCtxGetFlags")
def get_flags(call: Call, flags: Out[UInt]) -> None:
    flags.set(call.context.flags | (0 if call.is_driver else _MAPS_HOST_MEMORY))


@api("cudaDeviceSynchronize cudaThreadSynchronize cuCtxSynchronize")
def synchronize(call: Call) -> None:
    call.synchronize()


@api("cudaDeviceReset cudaThreadExit")
def reset(call: Call) -> None:
    call.process.reset(call.process.primary_context, call.site)
    call.show_printed()


@api("cudaDeviceGetLimit cudaThreadGetLimit cuCtxGetLimit")
def get_limit(call: Call, value: Out[Size], limit: Int) -> None:
    value.set(limit_of(call.context, limit))


@api("cudaDeviceSetLimit cudaThreadSetLimit cuCtxSetLimit")
def set_limit(call: Call, limit: Int, value: Size) -> None:
    context, memory = call.context, call.process.memory
    limit_of(context, limit)
    highest = _LARGEST_STACK if limit == STACK_SIZE else memory.capacity
    require(value <= highest, f"the limit cannot be as high as {value}")
    call.synchronize()
    require(limit not in context.limits_in_use, "a kernel has already used what this limits")
    value = context.limits[limit] = as_granted(limit, value)
    if limit == HEAP_SIZE:
        memory.device.heap.capacity = value
    elif limit == STACK_SIZE:
        memory.device.stack_bytes = value


@api("cudaDeviceGetStreamPriorityRange cuCtxGetStreamPriorityRange")
def get_priorities(call: Call, least: Out[Int] | None, greatest: Out[Int] | None) -> None:
    if least:
        least.set(properties.STREAM_PRIORITIES[-1])
    if greatest:
        greatest.set(properties.STREAM_PRIORITIES[0])


@api("cudaDeviceSetCacheConfig cudaThreadSetCacheConfig cuCtxSetCacheConfig", has_effect=False)
def prefer_cache(call: Call, preference: UInt) -> None:
    require(preference <= 3, f"there is no preference {preference}")
    call.context.cache_preference = preference


@api("cudaDeviceGetCacheConfig cudaThreadGetCacheConfig cuCtxGetCacheConfig")
def get_cache_preference(call: Call, preference: Out[UInt]) -> None:
    preference.set(call.context.cache_preference)


@api("cudaDeviceSetSharedMemConfig cuCtxSetSharedMemConfig", has_effect=False)
def prefer_bank_size(call: Call, preference: UInt) -> None:
    require(preference <= 2, f"there is no preference {preference}")


@api("cudaDeviceGetSharedMemConfig cuCtxGetSharedMemConfig")
def get_bank_size(call: Call, preference: Out[UInt]) -> None:
    preference.set(1)  # Four bytes


@api("cudaProfilerStart cudaProfilerStop cuProfilerStart cuProfilerStop", has_effect=False)
@api("cudaCtxResetPersistingL2Cache cuCtxResetPersistingL2Cache", has_effect=False)
def do_nothing(call: Call) -> None:
    call.context.check()
