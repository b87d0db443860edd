"""How a path gets into fused code: each segment starts with a gate, which leads to its region or counts the visit."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ptxemu import jit
from ptxemu.engine.tables import Tables
from ptxemu.jit import NULL, POINTER, U64, Value, when
from ptxemu.model.state import ALL_LANES, VISIT_COUNTS, Step, WarpState
from ptxemu.runtime.execution import Execution

PARTIAL, WHOLE, LET_DOWN = range(VISIT_COUNTS)
"""The two versions of a region, for any path and for one that `is_whole`. The last count is of failed guesses."""

OnVisit = jit.Callback[Execution, [int, int], None]
"""It takes a pc and a version, and opens that gate."""


class Gates:
    """`steps` is a copy of the tables' steps, with gates. With `on_visit`, they call that instead of counting."""

    def __init__(self, tables: Tables, segments: Iterable[range], on_visit: OnVisit | None) -> None:
        self.steps = type(tables.steps).from_buffer_copy(tables.steps)
        for step in self.steps:
            step.plain_handler = step.handler
        for segment in segments:
            step = self.steps[segment.start]
            step.handler = step.gate = _gate(on_visit).address

    def open(self, entry: int, version: int, region: jit.Compiled | None) -> None:
        step = self.steps[entry]
        step.fused[version] = region.address if region else 0
        # The version for a whole warp sends any other back to the gate.
        step.handler = step.fused[WHOLE] or step.gate


def is_whole(state: WarpState) -> Value:
    """Whether all 32 lanes run, and no join expects any of them."""
    return (state.active == ALL_LANES) & (state.join_depth == 0)


def count_visit(state: WarpState, pc: Value, kind: Value | int) -> None:
    jit.Array(state.cluster.visits, U64)[pc.to(U64) * VISIT_COUNTS + kind] += 1


@functools.cache
def _gate(on_visit: OnVisit | None) -> jit.Compiled:
    def gate(state: WarpState, step: Step) -> Step:
        version = is_whole(state).to(U64)
        regions = jit.Array(step.address_of("fused"), POINTER)
        region = jit.Variable(regions[version])
        with when(region.value == NULL):
            if on_visit:
                jit.call_python(on_visit, step.pc, version)
                jit.leave(step)  # The scheduler brings the path here again.
            else:
                count_visit(state, step.pc, version)
                jit.leave(jit.call_pointer(step.plain_handler, Step, state, step))
        following: Step = jit.call_pointer(region.value, Step, state, step)
        return following

    return jit.remembered(lambda: jit.draft(gate, [WarpState, Step], optimize=True).compile())
