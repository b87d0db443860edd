"""A barrier with a thread count takes whichever warps come first.

So the program, and not the schedule, must decide which phase a warp arrives in: it must follow all the arrivals of the
phase before. Otherwise it could have taken the place of one of them.
"""

from ptxemu import jit
from ptxemu.jit import Value, when, where
from ptxemu.model.state import Block, WarpState
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import knowledge, ordering
from ptxemu.observers.sanitizer.runtime import warp_wording
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of, words


def arrive(state: WarpState) -> None:
    watch = watch_of(state)
    with when((state.barrier_request != 0) | (((watch.block.counted >> state.barrier) & 1) != 0)):
        _arrive(watch)


def complete_phase(block: Block, number: Value) -> None:
    watch, barrier = watch_of(block.warps).block, block.barriers[number]
    with when(barrier.expected == 0):
        watch.counted &= ~(1 << number)
    with jit.otherwise():
        phases = watch.phases[number]
        phases.came_before, phases.waited_before = phases.came, barrier.waiting
        phases.times_before, phases.pcs_before = phases.times, phases.pcs
        phases.came = 0


@jit.routine
def _arrive(watch: WarpWatch) -> None:
    state, block = watch.state, watch.block
    phases, own = block.phases[state.barrier], 1 << state.index
    with when(((block.counted >> state.barrier) & 1) == 0):
        phases.came = phases.came_before = 0
        block.counted |= 1 << state.barrier
    pcs = words(phases, "pcs")
    twice = where((phases.came & own) != 0, state.live, 0)
    reports.once(watch, warp_wording.repeated_arrival, twice, pcs[state.index])
    with when((phases.came_before != 0) & ((phases.waited_before & own) == 0)):
        known = watch.common.knowledge
        knowledge.tidy(known)
        past = ordering.joined(watch, watch.views, state.threads)
        with jit.for_each_bit(phases.came_before & ~own) as index:
            time = words(phases, "times_before")[index]
            times = knowledge.times_of(known, past, ordering.THREAD, block.warps[index].agent)
            early = where((time >= block.floor) & jit.all_of(times <= time), state.live, 0)
            reports.once(watch, warp_wording.contested_barrier, early, words(phases, "pcs_before")[index], index)
    phases.came |= own
    words(phases, "times")[state.index], pcs[state.index] = watch.common.clock, state.barrier_pc
