"""Conditional nodes: an `if`, a `while` or a `switch`, steered by a word that kernels set."""

import ctypes
import struct

import numpy as np

from ptxemu.host.arguments import Address, Out, UInt, pointer_to
from ptxemu.host.core.call import Call
from ptxemu.host.core.graphs import Condition, Conditional, Graph, NodeType
from ptxemu.host.core.process import Process
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import require
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.runtime.allocations import Allocation

_ASSIGN_DEFAULT = 1
_UNSET = int.from_bytes(UNWRITTEN_BYTES * 2, "little")  # Without that flag, a launch starts with any value.
_MOST_BODIES = {Conditional.Form.IF: 2, Conditional.Form.WHILE: 1, Conditional.Form.SWITCH: 1 << 16}
_ALLOWED_IN_A_BODY = (
    NodeType.KERNEL,
    NodeType.MEMCPY,
    NodeType.MEMSET,
    NodeType.EMPTY,
    NodeType.GRAPH,
    NodeType.CONDITIONAL,
)


class _ConditionalFields(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_size_t),
        ("form", ctypes.c_int),
        ("size", ctypes.c_uint),
        ("bodies", ctypes.c_size_t),
    )


class _UnusedConditions(dict[int, Condition]):
    """By handle. Each can steer only one node."""

    def __init__(self, process: Process) -> None:
        super().__init__()


@api("cudaGraphConditionalHandleCreate")
def create_handle(call: Call, result: Out[Address], graph: Graph, default: UInt, flags: UInt) -> None:
    check_flags(flags, _ASSIGN_DEFAULT)
    cell = np.zeros(1, np.uint32)
    address = call.process.memory.device.slots.add(Allocation.of("a graph's condition", cell)) << SLOT_BITS
    graph.conditions.append(condition := Condition(cell, address, default if flags else _UNSET))
    call.process.part(_UnusedConditions)[address] = condition
    result.set(address)


@api("cudaGraphConditionalHandleCreate_v2 cuGraphConditionalHandleCreate")
def create_handle_in(
    call: Call, result: Out[Address], graph: Graph, context: Address, default: UInt, flags: UInt
) -> None:
    create_handle(call, result, graph, default, flags)


def read_conditional(call: Call, address: int) -> Conditional:
    """The node makes its own bodies, and the program learns of them through the struct."""
    fields, unused = pointer_to(_ConditionalFields, call, address).get(), call.process.part(_UnusedConditions)
    require(fields.handle in unused, f"{fields.handle:#x} is no condition, or has its node already")
    require(0 < fields.size <= _MOST_BODIES.get(fields.form, 0), f"the node cannot have {fields.size} bodies")
    work = Conditional([Graph() for _ in range(fields.size)], unused.pop(fields.handle), fields.form)
    call.memory.write(address, describe_conditional(call, work))
    return work


def describe_conditional(call: Call, work: Conditional) -> bytes:
    bodies = b"".join(struct.pack("<Q", call.process.handles.number(each)) for each in work.graphs)
    return bytes(_ConditionalFields(work.condition.address, work.form, len(work.graphs), call.caller.constant(bodies)))


def check_conditionals(call: Call, graph: Graph) -> None:
    unused = call.process.part(_UnusedConditions)
    conditions = (each for member in graph.family() for each in member.conditions)
    require(not any(each.address in unused for each in conditions), "a condition steers no node")
    bodies = (body for node in graph.all_nodes() if node.type is NodeType.CONDITIONAL for body in node.graphs)
    for node in (each for body in bodies for each in body.all_nodes()):
        require(node.type in _ALLOWED_IN_A_BODY, f"a conditional node cannot hold one of type {node.type.name}")
