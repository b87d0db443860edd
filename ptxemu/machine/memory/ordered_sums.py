"""Lets blocks that add floats atomically run on many host threads, with the bits that one thread would give.

Such sums round differently in another order. So if nobody uses the old values, each host thread logs its blocks' sums,
and carries them out once all earlier blocks' are. It does not go on before that if its log is full, if its batch of
blocks has ended, or if a block comes to memory that logged sums are meant for.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, U32, U64, Value, Variable, otherwise, when
from ptxemu.machine.hooks import Hooks, HookSet, Intent, WatchedWarp
from ptxemu.machine.lanes import Lanes, for_each_value
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Program
from ptxemu.model.spaces import SLOT_BITS, Address, Space
from ptxemu.model.state import SUM_LOG_LENGTH, WARP_SIZE, Block, Cluster, Launch
from ptxemu.runtime import services

_REACHING_SPACES = Space.GLOBAL, Space.GENERIC
_TRIES_BEFORE_SLEEPING = 10_000  # a few milliseconds


class OrderedSums(Hooks):
    """A cluster has a log only while other host threads are running."""

    is_light = True

    @classmethod
    def at(cls, program: Program, pc: int) -> HookSet:
        return (cls,) if any(each.space in _REACHING_SPACES for each in program.instructions[pc].form.inputs) else ()

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        cluster = block.warps.cluster
        with when(cluster.sum_log.pointer != NULL), when(cluster.index >= cluster.sum_log.stop):
            _end_batch(cluster)
            cluster.sum_log.first, cluster.sum_log.stop = cluster.index, cluster.batch_end

    @classmethod
    def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
        # A program that has these hooks has no other atomics on floats there.
        is_logged = intent.use is Use.ATOMIC and any(kind.type.is_float for kind in warp.form.kinds)
        if intent.address.space in _REACHING_SPACES and not is_logged:
            log = warp.cluster.sum_log
            with (
                when(log.pointer != NULL),
                when((log.slots & _slots_of(intent.address, intent.mask)) != 0, unlikely=True),
            ):
                _catch_up(warp.cluster)


@contextmanager
def unless_logged(
    warp: Warp, address: Address, pointers: Lanes, addends: Lanes, carry_out: jit.Compiled
) -> Iterator[None]:
    """A block that runs if the sum is to be made at once. `carry_out` takes a `LoggedSum`."""
    log = warp.cluster.sum_log
    with when(log.pointer != NULL):
        with when(log.count == SUM_LOG_LENGTH, unlikely=True):
            _catch_up(warp.cluster)
        entry = log.entries[log.count]
        entry.carry_out, entry.lanes, entry.pointers = jit.pointer_to(carry_out), warp.mask, pointers
        jit.store(entry.address_of("addends"), addends.broadcast(WARP_SIZE))
        log.count += 1
        log.slots |= _slots_of(address, warp.mask)
    with otherwise():
        yield


@functools.cache
def end_last_batch() -> jit.EntryPoint:
    """From the address of a `Cluster` that has no more to run, or that has faulted."""

    def end(cluster: Cluster) -> Value:
        _end_batch(cluster)
        return jit.constant(0, U32)

    return jit.EntryPoint(end, Cluster)


def _slots_of(address: Address, lanes: Value) -> Value:
    """A bit for each allocation. Two may have the same one, which only costs time."""
    slots, found = ((address.value >> SLOT_BITS).to(U32) % 64), Variable(jit.constant(0, U64))
    if slots.count == 1:
        return jit.constant(1, U64) << slots
    with for_each_value(slots, lanes) as (slot, _):
        found.value |= jit.constant(1, U64) << slot
    return found.value


@jit.routine
def _end_batch(cluster: Cluster) -> None:
    log = cluster.sum_log
    with when(log.stop != log.first):
        with when(_catch_up(cluster)):
            jit.publish(cluster.launch.address_of("sums_made_below"), log.stop)
        log.first = log.stop


@jit.routine
def _catch_up(cluster: Cluster) -> Value:
    """Empty the log. Returns whether its sums were carried out, which they are unless an earlier block has faulted."""
    log = cluster.sum_log
    has_turn = _await_turn(cluster)
    with when(has_turn), jit.for_range(log.count) as index:
        jit.call_pointer(log.entries[index].carry_out, None, log.entries[index])
    log.count = log.slots = 0
    return has_turn


def _await_turn(cluster: Cluster) -> Value:
    """Returns false if it will never come."""
    first, launch = cluster.sum_log.first, cluster.launch
    has_turn, tries = Variable(jit.constant(False, BOOL)), Variable(jit.constant(0, U64))
    with jit.forever() as waiting:
        has_turn.value = jit.load_published(launch.address_of("sums_made_below"), U64) == first
        waiting.exit_if(has_turn.value | (first >= launch.cluster_limit))
        # Threads take the turn one after another, so they must not be slow to notice it.
        tries.value += 1
        with when(tries.value < _TRIES_BEFORE_SLEEPING):
            jit.yield_core()
        with otherwise():
            jit.call_python(services.pause)
    return has_turn.value
