"""What each type of node does: from the struct that describes it to its work, and back."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ptxemu.host.api.driver_copies import DriverBoxCopy, DriverBoxSide, MemoryType, driver_box_areas
from ptxemu.host.api.graphs.structure import check_can_be_copied
from ptxemu.host.api.launching import driver_parameters
from ptxemu.host.api.pitched import BoxCopy, BoxSide, box_areas
from ptxemu.host.api.pools import PoolLocation, PoolProperties, freeing_in_a_graph
from ptxemu.host.arguments import Address, pointer_to
from ptxemu.host.core.buffers import Area, MemoryKind, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.callbacks import HostFunction
from ptxemu.host.core.graphs import EventRecord, EventWait, Graph, Nested, NodeType
from ptxemu.host.core.launches import KernelLaunch, LaunchShape
from ptxemu.host.core.modules import Registry
from ptxemu.host.core.pools import Allocating, Freeing
from ptxemu.host.core.streams import Event, Work
from ptxemu.host.core.transfers import Copying, Direction, Filling
from ptxemu.host.parameters import Dim3, Extent, PitchedPointer, find_function
from ptxemu.host.status import Refusal, require

_WORD = ctypes.c_size_t


class _KernelFields(ctypes.Structure):
    """The driver's newer struct goes on with a `CUkernel`, for when `function` is null, and a context."""

    _fields_ = (
        ("function", _WORD),
        ("grid", Dim3),
        ("block", Dim3),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", _WORD),
        ("extra", _WORD),
    )


class _FillFields(ctypes.Structure):
    _fields_ = (
        ("address", _WORD),
        ("pitch", _WORD),
        ("value", ctypes.c_uint),
        ("element_bytes", ctypes.c_uint),
        ("width", _WORD),
        ("height", _WORD),
    )


class _AllocationFields(ctypes.Structure):
    _fields_ = (("pool", PoolProperties), ("access", _WORD * 2), ("size", _WORD), ("address", _WORD))


@dataclass(eq=False)
class _DescribedCopy(Copying):
    described: ctypes.Structure | None = None


def _read_kernel(call: Call, address: int) -> Work:
    fields = _read(_KernelFields, call, address)
    number = fields.function or (call.memory.word(address + ctypes.sizeof(fields)) if call.is_driver else 0)
    function = find_function(call, number)
    geometry = LaunchShape(fields.grid.shape, fields.block.shape, fields.shared_bytes)
    return KernelLaunch(function, geometry, driver_parameters(call, function, fields.arguments, fields.extra))


def _describe_kernel(call: Call, work: Work) -> bytes:
    """The arguments are copied into the program's heap anew each time, since programs change them there."""
    if not isinstance(work, KernelLaunch):
        raise Refusal("a look at a library's kernel")
    stubs = call.process.part(Registry).functions if not call.is_driver else {}
    stub = next((address for address, function in stubs.items() if function is work.function), 0)
    values = call.caller.allocate(work.parameters + b"\0")
    pointers = b"".join(struct.pack("<Q", values + each.offset) for each in work.executable.parameters)
    grid, block, shared_bytes, *_ = work.geometry
    function = stub or call.process.handles.number(work.function)
    arguments = call.caller.allocate(pointers) if pointers else 0
    return bytes(_KernelFields(function, Dim3(*grid), Dim3(*block), shared_bytes, arguments))


def _read_copy(call: Call, address: int) -> Work:
    box = _read(DriverBoxCopy if call.is_driver else BoxCopy, call, address)
    target, source = driver_box_areas(call, box) if call.is_driver else box_areas(call, box)
    require(target.rows.size, "it copies nothing")
    return _DescribedCopy(target, source, described=box)


def _describe_copy(call: Call, work: Copying) -> bytes:
    given = work.described if isinstance(work, _DescribedCopy) else None
    if given is not None and isinstance(given, DriverBoxCopy) == call.is_driver:
        return bytes(given)
    if call.is_driver:
        return bytes(DriverBoxCopy(*map(_driver_side_of, (work.source, work.target)), Extent(*work.target.rows)))
    direction = Direction(work.target.is_on_device + 2 * work.source.is_on_device)
    return bytes(BoxCopy(_side_of(work.source), _side_of(work.target), Extent(*work.target.rows), direction))


def _side_of(area: Area) -> BoxSide:
    return BoxSide(pointer=PitchedPointer(area.address, area.pitch, area.rows.width, area.slice_pitch // area.pitch))


def _driver_side_of(area: Area) -> DriverBoxSide:
    side = DriverBoxSide(pitch=area.pitch, height=area.slice_pitch // area.pitch)
    if area.is_on_device:
        side.type, side.device = MemoryType.DEVICE, area.address
    else:
        side.type, side.host = MemoryType.HOST, area.address
    return side


def _read_fill(call: Call, address: int) -> Work:
    fields = _read(_FillFields, call, address)
    size, rows = fields.element_bytes, Rows(fields.width * fields.element_bytes, fields.height)
    require(size in (1, 2, 4) and fields.address % size == 0, "the elements are not of 1, 2 or 4 aligned bytes")
    require(rows.size and (rows.height == 1 or rows.width <= fields.pitch), "the rows are empty, or overlap")
    area = call.process.memory.area(fields.address, rows, fields.pitch)
    require(area.buffer, f"{fields.address:#x} is not memory that the GPU can reach")
    return Filling(area, fields.value.to_bytes(4, "little")[:size])


def _describe_fill(call: Call, work: Filling) -> bytes:
    area, value, size = work.target, int.from_bytes(work.element, "little"), len(work.element)
    width, height, depth = area.rows
    pitch = area.pitch if height * depth > 1 else 0
    return bytes(_FillFields(area.address, pitch, value, size, width // size, height * depth))


def _read_host(call: Call, address: int) -> Work:
    function, data = call.memory.words(address, 2)
    require(function, "the function is null")
    call.process.lent_thread.start(call.caller)
    return HostFunction(call.process, function, data)


def _read_allocation(call: Call, address: int) -> Work:
    """The program learns the address now."""
    fields, memory = _read(_AllocationFields, call, address), call.process.memory
    kind = fields.pool.location.kind(fields.pool.allocation_type)
    require(fields.size and not fields.pool.handle_types, "the size is 0, or the memory is for other processes")
    if kind is not MemoryKind.DEVICE:
        raise Refusal(f"a graph's allocation of {kind.value} memory")
    buffer = memory.reserve(fields.size, call.site, call.context)
    pointer_to(Address, call, address + _AllocationFields.address.offset).set(buffer.address)
    return Allocating(memory, buffer)


def _describe_allocation(call: Call, work: Allocating) -> bytes:
    pool = PoolProperties(allocation_type=1, location=PoolLocation(1, 0))
    return bytes(_AllocationFields(pool, size=work.buffer.size, address=work.buffer.address))


def _describe_free(call: Call, work: Freeing) -> bytes:
    return struct.pack("<Q", work.buffer.address)


def _read_child(call: Call, number: int) -> Work:
    check_can_be_copied(graph := call.process.handles.find(Graph, number))
    return graph.as_child()


def _describe_child(call: Call, work: Nested) -> bytes:
    return struct.pack("<Q", call.process.handles.number(work.graphs[0]))


def _describe_event(call: Call, work: EventWait | EventRecord) -> bytes:
    return struct.pack("<Q", call.process.handles.number(work.event))


def _read(layout: type[ctypes.Structure], call: Call, address: int) -> Any:
    return pointer_to(layout, call, address).get()


class NodeContents(NamedTuple):
    """`read` takes one word: the address of a struct, or if `is_one_word` the struct itself."""

    read: Callable[[Call, int], Work]
    describe: Callable[[Call, Any], bytes]
    is_one_word: bool = False


CONTENTS = {
    NodeType.KERNEL: NodeContents(_read_kernel, _describe_kernel),
    NodeType.MEMCPY: NodeContents(_read_copy, _describe_copy),
    NodeType.MEMSET: NodeContents(_read_fill, _describe_fill),
    NodeType.HOST: NodeContents(_read_host, lambda call, work: struct.pack("<2Q", work.address, work.data)),
    NodeType.GRAPH: NodeContents(_read_child, _describe_child, is_one_word=True),
    NodeType.EMPTY: NodeContents(lambda call, _: Work(), lambda call, work: b""),
    NodeType.WAIT_EVENT: NodeContents(
        lambda call, number: EventWait(call.process.handles.find(Event, number)), _describe_event, is_one_word=True
    ),
    NodeType.RECORD_EVENT: NodeContents(
        lambda call, number: EventRecord(call.process.handles.find(Event, number)), _describe_event, is_one_word=True
    ),
    NodeType.ALLOCATE: NodeContents(_read_allocation, _describe_allocation),
    NodeType.FREE: NodeContents(freeing_in_a_graph, _describe_free, is_one_word=True),
}
