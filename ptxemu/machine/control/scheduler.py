"""The native loop: warps take turns, round after round, and each turn runs steps of the warp program."""

import enum
import functools

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when, where
from ptxemu.machine.asynchronous import copies, transfers, warpgroups
from ptxemu.machine.control import divergence, lifecycle
from ptxemu.machine.observer import Observers
from ptxemu.machine.state import Cluster, Step, WarpState

# Among clusters that take turns, one that only polls gives way soon. One that also signals is getting somewhere, and
# may hold a lock that all the others want, so each signal buys it more rounds, up to a limit.
SHORT_PATIENCE = 8
_LONGEST_PATIENCE = 1024

# Knuth's linear congruential generator.
_MULTIPLIER, _INCREMENT = 0x5851F42D4C957F2D, 0x14057B7EF767814F


class Stop(enum.IntEnum):
    """Why native code returned. Whatever the reason, calling it again carries on."""

    FINISHED = enum.auto()  # no cluster is left to start
    PAUSED = enum.auto()  # `pause_at` is reached, and the warp at `cursor` is about to run an instruction
    WAITING = enum.auto()  # between two rounds: other clusters should get a chance
    STUCK = enum.auto()  # no warp can run


@functools.cache
def run_clusters(observers: Observers) -> jit.Entry:
    return jit.Entry(lambda cluster: _run(cluster, observers), Cluster)


@functools.cache
def land_pending_work() -> jit.Entry:
    """For a cluster that makes no progress: complete its asynchronous work. Returns how much there was."""

    def land(cluster: Cluster) -> Value:
        pending = Variable(cluster.transfer_count)
        transfers.land_all(cluster)
        with jit.for_range(cluster.warp_count) as index:
            pending.value += cluster.warps[index].copy_count + warpgroups.in_flight(cluster.warps[index])
            copies.land_all(cluster.warps[index])
            warpgroups.land_all(cluster.warps[index])
        return pending.value

    return jit.Entry(land, Cluster)


def _run(cluster: Cluster, observers: Observers) -> Value:
    """In a round, each warp that can run takes one turn. Returns a `Stop`."""
    stop = Variable(jit.constant(Stop.FINISHED, U32))
    with jit.forever() as rounds:

        def stop_if(condition: Value, reason: Stop) -> None:
            with when(condition, unlikely=True):
                stop.value = reason
                rounds.exit()

        with when((cluster.live_warps == 0) & (cluster.cursor == 0)):
            stop_if(~lifecycle.start_next_cluster(cluster, observers), Stop.FINISHED)
            cluster.random = where(cluster.launch.seed == 0, 0, cluster.launch.seed + cluster.index)
            _draw_turn_length(cluster)

        with jit.forever() as turns:
            state = cluster.warps[cluster.cursor]
            with when((state.live != 0) & ~state.blocked):
                stop_if(~_take_turn(cluster, state), Stop.PAUSED)
            cluster.cursor += 1
            turns.exit_if(cluster.cursor == cluster.warp_count)

        ran = cluster.ran
        cluster.polling_rounds += cluster.polled.to(U32)
        with when(cluster.signalled):
            extended = jit.minimum(cluster.polling_rounds + SHORT_PATIENCE, _LONGEST_PATIENCE)
            cluster.patience = jit.maximum(cluster.patience, extended)
        cluster.cursor = 0
        cluster.ran = cluster.polled = cluster.signalled = False
        rounds.continue_if(cluster.live_warps == 0)
        stop_if(~ran, Stop.STUCK)
        stop_if(cluster.stop_after_round | (cluster.polling_rounds >= cluster.patience), Stop.WAITING)
    return stop.value


def _take_turn(cluster: Cluster, state: WarpState) -> Value:
    """Run a warp until it blocks, ends or runs out of fuel. Returns false if it was paused instead."""
    complete = Variable(jit.constant(True, jit.BOOL))
    with jit.forever() as turn:
        with when(state.active == 0):
            turn.exit_if(~divergence.choose_path(state))
        cluster.ran = True
        limit = jit.minimum(cluster.pause_at, cluster.preempt_at)
        with when(~_run_path(cluster, state, limit), unlikely=True):
            complete.value = limit == cluster.preempt_at
            turn.exit()
        turn.exit_if((state.live == 0) | state.blocked | (state.fuel <= 0))
    with when(complete.value):
        with when(state.fuel <= 0):
            divergence.give_way(state)
        state.fuel, state.polled = lifecycle.TURN_FUEL, False
        with when(cluster.random != 0, unlikely=True):
            _draw_turn_length(cluster)
    return complete.value


def _run_path(cluster: Cluster, state: WarpState, limit: Value) -> Value:
    """Run steps until one asks for the scheduler. Returns false if the count of steps reached `limit` first."""
    current, asked = Variable(cluster.launch.steps[state.pc].pointer), Variable(jit.constant(True, jit.BOOL))
    with jit.forever() as steps:
        step = Step(current.value)
        state.pc = step.pc
        count = cluster.steps + step.weight.to(U64)
        with when(count > limit, unlikely=True):
            asked.value = False
            steps.exit()
        cluster.steps = count
        current.value = jit.call_pointer(step.handler, Step, state, step).pointer
        steps.exit_if(current.value == jit.NULL)
    return asked.value


def _draw_turn_length(cluster: Cluster) -> None:
    """Under a seed, half of all turns are skipped and the others are cut short, after up to 1,024 steps."""
    seeded = cluster.random != 0
    cluster.random = where(seeded, (cluster.random * _MULTIPLIER + _INCREMENT) | 1, 0)
    draw = cluster.random >> 32
    length = where((draw & 1) == 0, 0, ((draw >> 8) & 1023) >> ((draw >> 1) & 7))
    cluster.preempt_at = where(seeded, cluster.steps + length, U64.highest)
