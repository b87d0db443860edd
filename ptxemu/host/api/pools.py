"""Stream-ordered allocation, and the pools that it draws from."""

import ctypes
import enum

from ptxemu.host.arguments import Address, In, Int, Out, Size, pointer_to
from ptxemu.host.core.buffers import MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.pools import POOL_GRAIN, Allocating, Freeing, Gauge, MemoryPool, Pools, release
from ptxemu.host.core.streams import Stream, Work
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_device
from ptxemu.host.status import InvalidFree, Status, require
from ptxemu.jit import round_up

_NOWHERE, _DEVICE, _HOST, _HOST_NUMA, _HOST_NUMA_CURRENT = range(5)
_PINNED, _MANAGED = 1, 2
_NO_ACCESS, _READ_AND_WRITE = 0, 3


class _PoolAttribute(enum.IntEnum):
    FOLLOW_EVENTS, OPPORTUNISTIC, INTERNAL_DEPENDENCIES, RELEASE_THRESHOLD = range(1, 5)
    RESERVED, RESERVED_HIGH, USED, USED_HIGH = range(5, 9)


class PoolLocation(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("id", ctypes.c_int))

    def kind(self, allocation_type: int) -> MemoryKind:
        require(allocation_type in (_PINNED, _MANAGED), f"there is no type of allocation {allocation_type}")
        lowest = _NOWHERE if allocation_type == _MANAGED else _DEVICE
        require(lowest <= self.type <= _HOST_NUMA_CURRENT, f"there is no type of location {self.type}")
        require(self.type != _DEVICE or self.id == 0, f"there is no device {self.id}")
        if allocation_type == _MANAGED:
            return MemoryKind.MANAGED
        return MemoryKind.DEVICE if self.type == _DEVICE else MemoryKind.PINNED


class PoolProperties(ctypes.Structure):
    _fields_ = (
        ("allocation_type", ctypes.c_int),
        ("handle_types", ctypes.c_int),
        ("location", PoolLocation),
        ("security", ctypes.c_size_t),
        ("largest", ctypes.c_size_t),
        ("reserved", ctypes.c_ubyte * 56),
    )


class _PoolAccess(ctypes.Structure):
    _fields_ = (("location", PoolLocation), ("flags", ctypes.c_int))


@api("cudaMallocAsync cuMemAllocAsync")
def allocate(call: Call, result: Out[Address], size: Size, stream: Stream) -> None:
    allocate_from(call, result, size, call.process.part(Pools).current[MemoryKind.DEVICE], stream)


@api("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync")
def allocate_from(call: Call, result: Out[Address], size: Size, pool: MemoryPool, stream: Stream) -> None:
    memory, scheduler = call.process.memory, call.process.scheduler
    if not size:
        result.set(0)
    elif stream.capture:
        require(pool.kind is MemoryKind.DEVICE, "a graph allocates only device memory", Status.NOT_SUPPORTED)
        buffer = memory.reserve(size, call.site, stream.context)
        call.submit(Allocating(memory, buffer), stream)
        result.set(buffer.address)
    else:
        call.check_capture_allows(stream.context)
        fits = not pool.largest or pool.used.current + size <= round_up(pool.largest, POOL_GRAIN)
        require(fits, f"the pool holds at most {pool.largest} bytes", Status.OUT_OF_MEMORY)
        if memory.device_bytes_in_use + size > memory.capacity:
            scheduler.wait([each for each in scheduler.unfinished if isinstance(each.work, Freeing)])
        pool.take(buffer := memory.allocate(pool.kind, size, call.site, stream.context))
        result.set(buffer.address)
        if pool.kind is MemoryKind.DEVICE:
            # It counts as a write, so that a stream which has not waited for this one may not use the memory yet.
            handing_over = Work()
            handing_over.writes = [memory.area(buffer.address, size)]
            call.submit(handing_over, stream)


@api("cudaFreeAsync cuMemFreeAsync")
def free(call: Call, address: Address, stream: Stream) -> None:
    if not address:
        return
    memory = call.process.memory
    if stream.capture:
        call.submit(freeing_in_a_graph(call, address), stream)
        return
    buffer = memory.starting_at(address)
    if not buffer or buffer.is_released:
        raise InvalidFree(address, f"{address:#x} is not the start of an allocation of device memory")
    can_be_ordered = buffer.kind is MemoryKind.DEVICE or MemoryPool in buffer.notes
    require(can_be_ordered, f"it is {buffer.kind.value} memory, and from no pool", Status.NOT_SUPPORTED)
    release(buffer)
    if buffer.kind is MemoryKind.DEVICE:
        call.submit(Freeing(memory, buffer), stream)
    else:
        # Only a thread of the program can unmap it, so this one stays.
        call.submit(Work(), stream, wait=True)
        memory.free(buffer, call.site)


def freeing_in_a_graph(call: Call, address: int) -> Freeing:
    memory = call.process.memory
    buffer = memory.starting_at(address)
    if not buffer or not memory.is_reserved(buffer):
        raise InvalidFree(address, f"a graph frees only what a graph has allocated, and {address:#x} is not that")
    return Freeing(memory, buffer)


@api("cudaMemPoolCreate cuMemPoolCreate")
def create(call: Call, result: Out[MemoryPool], properties: In[PoolProperties]) -> None:
    pool = MemoryPool(properties.location.kind(properties.allocation_type), properties.largest)
    result.set(pool)
    call.process.part(Pools).created.append(pool)


@api("cudaMemPoolDestroy cuMemPoolDestroy")
def destroy(call: Call, pool: MemoryPool) -> None:
    """What it has handed out stays good."""
    pools = call.process.part(Pools)
    require(pool in pools.created, "a default pool cannot be destroyed")
    pools.created.remove(pool)
    call.process.handles.remove(pool)
    if pools.current[pool.kind] is pool:
        pools.current[pool.kind] = pools.defaults[pool.kind]


@api("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool")
def get_default_of_device(call: Call, result: Out[MemoryPool], device: Int) -> None:
    check_device(device)
    result.set(call.process.part(Pools).defaults[MemoryKind.DEVICE])


@api("cudaDeviceGetMemPool cuDeviceGetMemPool")
def get_current_of_device(call: Call, result: Out[MemoryPool], device: Int) -> None:
    get_current(call, result, PoolLocation(_DEVICE, device), _PINNED)


@api("cudaDeviceSetMemPool cuDeviceSetMemPool")
def set_current_of_device(call: Call, device: Int, pool: MemoryPool) -> None:
    set_current(call, PoolLocation(_DEVICE, device), _PINNED, pool)


@api("cudaMemGetDefaultMemPool cuMemGetDefaultMemPool")
def get_default(call: Call, result: Out[MemoryPool], location: In[PoolLocation], type: Int) -> None:
    result.set(call.process.part(Pools).defaults[location.kind(type)])


@api("cudaMemGetMemPool cuMemGetMemPool")
def get_current(call: Call, result: Out[MemoryPool], location: In[PoolLocation], type: Int) -> None:
    result.set(call.process.part(Pools).current[location.kind(type)])


@api("cudaMemSetMemPool cuMemSetMemPool")
def set_current(call: Call, location: In[PoolLocation], type: Int, pool: MemoryPool) -> None:
    require(location.kind(type) is pool.kind, f"it is a pool of {pool.kind.value} memory")
    call.process.part(Pools).current[pool.kind] = pool


@api("cudaMemPoolTrimTo cuMemPoolTrimTo")
def trim(call: Call, pool: MemoryPool, kept: Size) -> None:
    pool.trim(kept)


@api("cudaMemPoolGetAttribute cuMemPoolGetAttribute")
def get_attribute(call: Call, pool: MemoryPool, attribute: Int, value: Out[Size]) -> None:
    if _is_policy(attribute):
        pointer_to(Int, call, value.address).set(pool.reuse_policies.get(attribute, 1))
    elif attribute == _PoolAttribute.RELEASE_THRESHOLD:
        value.set(pool.release_threshold)
    else:
        _read_gauge([pool.reserved, pool.used], attribute - _PoolAttribute.RESERVED, value)


@api("cudaMemPoolSetAttribute cuMemPoolSetAttribute")
def set_attribute(call: Call, pool: MemoryPool, attribute: Int, value: Out[Size]) -> None:
    if _is_policy(attribute):
        pool.reuse_policies[attribute] = bool(pointer_to(Int, call, value.address).get())
    elif attribute == _PoolAttribute.RELEASE_THRESHOLD:
        pool.release_threshold = value.get()
    else:
        _reset_gauge([pool.reserved, pool.used], attribute - _PoolAttribute.RESERVED, value)


@api("cudaMemPoolSetAccess cuMemPoolSetAccess")
def set_access(call: Call, pool: MemoryPool, grants: Out[_PoolAccess], count: Size) -> None:
    for grant in grants.read(count):
        is_own = grant.location.kind(_PINNED) is pool.kind
        allowed = [_READ_AND_WRITE] if is_own else [_NO_ACCESS, _READ_AND_WRITE]
        require(grant.flags in allowed, f"the access cannot be {grant.flags}")
        pool.access[grant.location.type] = grant.flags


@api("cudaMemPoolGetAccess cuMemPoolGetAccess")
def get_access(call: Call, flags: Out[Int], pool: MemoryPool, location: In[PoolLocation]) -> None:
    is_own = pool.kind in (location.kind(_PINNED), MemoryKind.MANAGED)
    flags.set(_READ_AND_WRITE if is_own else pool.access.get(location.type, _NO_ACCESS))


@api("cudaDeviceGetGraphMemAttribute cuDeviceGetGraphMemAttribute")
def get_attribute_of_graphs(call: Call, device: Int, attribute: Int, value: Out[Size]) -> None:
    pool = _pool_of_graphs(call, device)
    _read_gauge([pool.reserved, pool.reserved], attribute, value)


@api("cudaDeviceSetGraphMemAttribute cuDeviceSetGraphMemAttribute")
def set_attribute_of_graphs(call: Call, device: Int, attribute: Int, value: Out[Size]) -> None:
    pool = _pool_of_graphs(call, device)
    _reset_gauge([pool.reserved, pool.reserved], attribute, value)


@api("cudaDeviceGraphMemTrim cuDeviceGraphMemTrim")
def trim_for_graphs(call: Call, device: Int) -> None:
    _pool_of_graphs(call, device).trim(0)


def _pool_of_graphs(call: Call, device: int) -> MemoryPool:
    """Memory counts as used by a graph for as long as it is reserved."""
    check_device(device)
    return call.process.part(Pools).of_graphs


def _is_policy(attribute: int) -> bool:
    return _PoolAttribute.FOLLOW_EVENTS <= attribute < _PoolAttribute.RELEASE_THRESHOLD


def _read_gauge(gauges: list[Gauge], reading: int, value: Out[int]) -> None:
    """Each has two readings: its current value, and then its highest."""
    require(0 <= reading < 2 * len(gauges), "there is no such attribute")
    gauge = gauges[reading // 2]
    value.set(gauge.highest if reading % 2 else gauge.current)


def _reset_gauge(gauges: list[Gauge], reading: int, value: Out[int]) -> None:
    require(reading in range(1, 2 * len(gauges), 2) and not value.get(), "only a high-water mark can be set, to 0")
    gauges[reading // 2].highest = gauges[reading // 2].current
