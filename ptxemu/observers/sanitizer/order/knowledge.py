"""Vector clocks that stay small with millions of threads.

A *view* gives, for each thread of each engine, a time: whatever that thread did earlier is in the view's past. It is a
tree with 32 branches at each level: the engine, the digits of the block's number, the warp, the lane. A view or a
branch is one u32: a time that holds for everything below it, or else `NODE` plus a node's number. So "all of block 7,
up to its last barrier" is a single number, and 0 is the empty view. Nodes never change, and views share them.
"""

import functools

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when, where
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.runtime.nodes import BRANCHES, DIGIT_BITS, NODE
from ptxemu.observers.sanitizer.state import WARP_BITS, Engine, Knowledge

_BRANCH = jit.iota(BRANCHES)
_RESERVE = 1 << 10


def join(knowledge: Knowledge, a: Value, b: Value) -> Value:
    """The later time for each thread."""
    result = Variable(jit.maximum(a, b))
    with when(_need_merging(a, b)):
        merged: Value = jit.call_pointer(knowledge.join, U32, knowledge, a, b)
        result.value = merged
    return result.value


@jit.routine
def of_block(knowledge: Knowledge, engine: Value, agent: Value, times: Value, others: Value) -> Value:
    """The view with these times for an agent's lanes, and the time `others` for the rest of its block."""
    view = Variable(_node(knowledge, where(agent % BRANCHES == _BRANCH, _node(knowledge, times), others)))
    with jit.for_range(knowledge.block_digits) as level:
        digit = (agent >> (WARP_BITS + level * DIGIT_BITS)) % BRANCHES
        view.value = _node(knowledge, where(digit == _BRANCH, view.value, 0))
    return _node(knowledge, where(engine == _BRANCH, view.value, 0))


def of_lanes(knowledge: Knowledge, engine: Value | Engine, agent: Value, lanes: Value, time: Value) -> Value:
    """The view that holds only what these lanes of an agent did before a time."""
    number = engine if isinstance(engine, Value) else jit.constant(engine, U32)
    return of_block(knowledge, number, agent, where(jit.from_bitmask(lanes), time, 0), jit.constant(0, U32))


@jit.routine
def relabelled(knowledge: Knowledge, view: Value, source: Value, engines: Value) -> Value:
    """One engine's part of a view, filed under each of a set of others."""
    return _node(knowledge, where(jit.from_bitmask(engines), _branches(knowledge, view)[source], 0))


@jit.routine
def times_of(knowledge: Knowledge, view: Value, engine: Value, agent: Value) -> Value:
    """The view's time for each lane of an agent."""
    branch = Variable(view)

    def descend(digit: Value) -> None:
        with when(branch.value < NODE):
            jit.leave(branch.value.broadcast(BRANCHES))
        branch.value = jit.Array(_address(knowledge, branch.value), U32)[digit]

    descend(engine)
    levels = knowledge.block_digits + 1
    with jit.for_range(levels) as level:
        descend((agent >> ((levels - 1 - level) * DIGIT_BITS)) % BRANCHES)
    return _branches(knowledge, branch.value)


def tidy(knowledge: Knowledge) -> None:
    """Reclaim nodes, if few are left. Every view that is still wanted must be stored in a record."""
    with when(knowledge.free_count < _RESERVE, unlikely=True):
        jit.call_python(shadows.collect_nodes)


def _need_merging(a: Value, b: Value) -> Value:
    return (a != b) & (jit.maximum(a, b) >= NODE) & (jit.minimum(a, b) != 0)


@functools.cache
def merge_function() -> int:
    """The address of the code behind `join`, which calls itself through `Knowledge.join`."""

    def merge(knowledge: Knowledge, a: Value, b: Value) -> Value:
        left, right = _branches(knowledge, a), _branches(knowledge, b)
        merged = Variable(jit.maximum(left, right))
        with jit.for_each_bit(jit.to_bitmask(_need_merging(left, right))) as index:
            below = jit.call_pointer(knowledge.join, U32, knowledge, left[index], right[index])
            merged.value = where(index == _BRANCH, below, merged.value)
        for view, branches in (a, left), (b, right):
            with when(jit.all_of(merged.value == branches)):
                jit.leave(view)
        return _node(knowledge, merged.value)

    return jit.draft(merge, [Knowledge, U32, U32], optimize=True).compile().address


def _address(knowledge: Knowledge, view: Value) -> Value:
    return knowledge.nodes + (view - NODE).to(U64) * (BRANCHES * U32.size)


def _branches(knowledge: Knowledge, view: Value) -> Value:
    return where(view >= NODE, jit.load(_address(knowledge, jit.maximum(view, NODE)), U32, BRANCHES), view)


@jit.routine
def _node(knowledge: Knowledge, branches: Value) -> Value:
    with when((branches[0] < NODE) & jit.all_of(branches == branches[0])):
        jit.leave(branches[0])
    with when(knowledge.free_count == 0, unlikely=True):
        jit.call_python(shadows.add_nodes)
    knowledge.free_count -= 1
    view = jit.Array(knowledge.free, U32)[knowledge.free_count] + NODE
    jit.store(_address(knowledge, view), branches)
    return view
