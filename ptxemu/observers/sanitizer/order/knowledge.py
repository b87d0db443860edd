"""Vector clocks that stay small with millions of threads.

A *view* gives, for each thread of each engine, a time: whatever that thread did earlier is in the view's past. It is a
tree with 32 branches at each level: the engine, the digits of the block's number, the warp, the lane. A view or a
branch is one u32: a time that holds for everything below it, or else `NODE` plus a node's number. So "all of block 7,
up to its last barrier" is a single number, and 0 is the empty view. Nodes never change, and views share them.

The engines of mbarriers are too many for one level, so they have two.
"""

import functools

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Value, Variable, when, where
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.runtime.nodes import BRANCHES, DIGIT_BITS, MERGES_REMEMBERED, NODE
from ptxemu.observers.sanitizer.state import WARP_BITS, Knowledge
from ptxemu.observers.sanitizer.terms import Engine

_BRANCH = jit.iota(BRANCHES)
_FIRST_TWO_LEVEL_BRANCH = BRANCHES - (U8.highest + 1) // BRANCHES
assert sorted(Engine)[-2] < _FIRST_TWO_LEVEL_BRANCH + Engine.TRANSACTION // BRANCHES, "too many engines"
_CHEAP_MERGES = 31  # Joins that take no more would only crowd out those that are worth remembering.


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
    with when(engine >= Engine.TRANSACTION):
        view.value = _node(knowledge, where(engine % BRANCHES == _BRANCH, view.value, 0))
    return _node(knowledge, where(_top_branch(engine) == _BRANCH, view.value, 0))


def of_lanes(knowledge: Knowledge, engine: Value | Engine, agent: Value, lanes: Value, time: Value) -> Value:
    """The view that holds only what these lanes of an agent did before a time."""
    number = engine if isinstance(engine, Value) else jit.constant(engine, U32)
    return of_block(knowledge, number, agent, where(jit.from_bitmask(lanes), time, 0), jit.constant(0, U32))


@jit.routine
def relabelled(knowledge: Knowledge, view: Value, source: Value, engines: Value) -> Value:
    """One engine's part of a view, filed under each of a set of others."""
    return _node(knowledge, where(jit.from_bitmask(engines), _branches(knowledge, view)[source], 0))


def part(knowledge: Knowledge, view: Value, source: Engine, engine: Engine) -> Value:
    """One engine's part of a view, filed under another."""
    result: Value = relabelled(knowledge, view, jit.constant(source, U32), jit.constant(1 << engine, U32))
    return result


@jit.routine
def weakened(knowledge: Knowledge, view: Value, engine: Engine) -> Value:
    """The threads that a view follows, and what it has under `engine` already, all under that."""
    return join(knowledge, part(knowledge, view, Engine.THREAD, engine), part(knowledge, view, engine, engine))


@jit.routine
def without(knowledge: Knowledge, view: Value, engines: Value) -> Value:
    return _node(knowledge, where(jit.from_bitmask(engines), 0, _branches(knowledge, view)))


@jit.routine
def times_of(knowledge: Knowledge, view: Value, engine: Value, agent: Value) -> Value:
    """The view's time for each lane of an agent."""
    branch = Variable(view)

    def descend(digit: Value) -> None:
        with when(branch.value < NODE):
            jit.leave(branch.value.broadcast(BRANCHES))
        branch.value = jit.Array(_address(knowledge, branch.value), U32)[digit]

    descend(_top_branch(engine))
    with when(engine >= Engine.TRANSACTION):
        descend(engine % BRANCHES)
    levels = knowledge.block_digits + 1
    with jit.for_range(levels) as level:
        descend((agent >> ((levels - 1 - level) * DIGIT_BITS)) % BRANCHES)
    return _branches(knowledge, branch.value)


def tidy(knowledge: Knowledge) -> None:
    """Reclaim nodes, if few are left. Every view that is still wanted must be stored in a record."""
    with when(knowledge.free_count < knowledge.reserve, unlikely=True):
        jit.call_python(shadows.collect_nodes)


def _top_branch(engine: Value) -> Value:
    return where(engine < Engine.TRANSACTION, engine, _FIRST_TWO_LEVEL_BRANCH + engine // BRANCHES)


def _need_merging(a: Value, b: Value) -> Value:
    return (a != b) & (jit.maximum(a, b) >= NODE) & (jit.minimum(a, b) != 0)


@functools.cache
def merge_function() -> int:
    """The address of the code behind `join`, which calls itself through `Knowledge.join`.

    Views that grow side by side differ from their last join in only one path each. Remembering the joins of the other
    branches is what keeps the cost of a release from growing with the grid.
    """

    def merge(knowledge: Knowledge, first: Value, second: Value) -> Value:
        a, b = jit.minimum(first, second), jit.maximum(first, second)
        slot = (((a * 0x9E3779B1) ^ (b * 0x85EBCA6B)) >> 15) % MERGES_REMEMBERED
        memo = jit.Array(knowledge.merged + slot * (4 * U32.size), U32)
        started = knowledge.merge_count
        knowledge.merge_count += 1
        with when((memo[0] == a) & (memo[1] == b)):
            jit.leave(memo[2])
        left, right = _branches(knowledge, a), _branches(knowledge, b)
        merged = Variable(jit.maximum(left, right))
        with jit.for_each_bit(jit.to_bitmask(_need_merging(left, right))) as index:
            below = jit.call_pointer(knowledge.join, U32, knowledge, left[index], right[index])
            merged.value = where(index == _BRANCH, below, merged.value)
        # Of two equal nodes the same one is always chosen, so that views come to share it.
        result = Variable(where(jit.all_of(merged.value == left), a, where(jit.all_of(merged.value == right), b, 0)))
        with when(result.value == 0):
            result.value = _node(knowledge, merged.value)
        with when(knowledge.merge_count - started > _CHEAP_MERGES):
            memo[0], memo[1], memo[2] = a, b, result.value
        return result.value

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
