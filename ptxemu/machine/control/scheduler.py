"""The main loop, from the outside in.

    while the grid has a cluster left:            _run
        while it has a live warp:                 one *round*
            for each warp that is not blocked:    one *turn*, in _take_turn
                while it has fuel:
                    choose a path of lanes
                    run its steps                 _run_path

It can halt before any step and go on later, so its counters are fields of the `Cluster` and not local variables.
"""

import functools

from ptxemu import jit
from ptxemu.jit import BOOL, U32, U64, Value, Variable, when, where
from ptxemu.machine import chance
from ptxemu.machine.control import divergence, lifecycle
from ptxemu.machine.hooks import HookSet
from ptxemu.model.state import Cluster, Step, WarpState
from ptxemu.model.turns import FIRST_PATIENCE, LONGEST_PATIENCE, SHORT_PATIENCE, TURN_FUEL, Halt

_CLUSTERS_SHUFFLED = 8


@functools.cache
def run_clusters(hooks: HookSet) -> jit.EntryPoint:
    """From the address of a `Cluster` to a `Halt`."""
    return jit.EntryPoint(lambda cluster: _run(cluster, hooks), Cluster)


def _run(cluster: Cluster, hooks: HookSet) -> Value:
    halt = Variable(jit.constant(Halt.FINISHED, U32))
    with jit.forever() as rounds:

        def halt_if(condition: Value, reason: Halt) -> None:
            with when(condition, unlikely=True):
                halt.value = reason
                rounds.exit()

        with when((cluster.live_warps == 0) & (cluster.cursor == 0)):
            halt_if(~_claim_next_cluster(cluster), Halt.FINISHED)
            _start_cluster(cluster, hooks)

        with jit.forever() as turns:
            state = cluster.warps[cluster.cursor]
            with when((state.live != 0) & ~state.blocked):
                halt_if(~_take_turn(cluster, state), Halt.PAUSED)
            cluster.cursor += 1
            turns.exit_if(cluster.cursor == cluster.warp_count)

        any_ran = cluster.ran
        _end_round(cluster)
        rounds.continue_if(cluster.live_warps == 0)
        halt_if(~any_ran, Halt.STUCK)
        halt_if(cluster.stop_after_round | (cluster.polling_rounds >= cluster.patience), Halt.WAITING)
    return halt.value


def _take_turn(cluster: Cluster, state: WarpState) -> Value:
    """Run a warp until it blocks, ends or runs out of fuel. Returns false if it was paused instead."""
    complete = Variable(jit.constant(True, BOOL))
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
        state.fuel, state.polled = TURN_FUEL, False
        with when(cluster.random != 0, unlikely=True):
            _draw_turn_length(cluster)
    return complete.value


def _run_path(cluster: Cluster, state: WarpState, limit: Value) -> Value:
    """Run steps until one asks for the scheduler. Returns false if the count of steps reached `limit` first.

    A step's handler does what its instruction means, and returns the next step: see `machine/handlers.py`.
    """
    current, asked = Variable(cluster.launch.steps[state.pc].pointer), Variable(jit.constant(True, BOOL))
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


def _claim_next_cluster(cluster: Cluster) -> Value:
    """Host threads claim the grid's clusters a batch at a time. Returns whether there was one left."""
    launch = cluster.launch
    cluster.index += 1
    with when(cluster.index >= cluster.batch_end):
        cluster.index = jit.fetch_and_add(launch.address_of("next_cluster"), launch.batch)
        cluster.batch_end = cluster.index + launch.batch
    return cluster.index < launch.cluster_limit


def _start_cluster(cluster: Cluster, hooks: HookSet) -> None:
    cluster.polling_rounds, cluster.patience = 0, FIRST_PATIENCE
    lifecycle.start_cluster(cluster, hooks)
    cluster.random = where(cluster.launch.seed == 0, 0, cluster.launch.seed + cluster.index)
    with when((cluster.random != 0) & (cluster.index < _CLUSTERS_SHUFFLED), unlikely=True):
        # The first few may give way to each other at their first polls, and not only when they have to.
        with when(chance.one_in(cluster, 2)):
            cluster.patience = 1 + (chance.draw(cluster) >> 30).to(U32)
    _draw_turn_length(cluster)


def _end_round(cluster: Cluster) -> None:
    """Polling uses up the cluster's patience, and signalling earns it more."""
    cluster.polling_rounds += cluster.polled.to(U32)
    with when(cluster.signalled):
        extended = jit.minimum(cluster.polling_rounds + SHORT_PATIENCE, LONGEST_PATIENCE)
        cluster.patience = jit.maximum(cluster.patience, extended)
    cluster.cursor = 0
    cluster.ran = cluster.polled = cluster.signalled = False


def _draw_turn_length(cluster: Cluster) -> None:
    """Under a seed, half of all turns are skipped and the others are cut short, after up to 1,024 steps."""
    seeded, draw = cluster.random != 0, chance.draw(cluster)
    length = where((draw & 1) == 0, 0, ((draw >> 8) & 1023) >> ((draw >> 1) & 7))
    cluster.preempt_at = where(seeded, cluster.steps + length, U64.highest)
