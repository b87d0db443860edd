"""Decides what to fuse, and when: a hot region, once the kernel has run for as long as compiling would take."""

from __future__ import annotations

import ctypes
import functools
import os

import numpy as np

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import LOCK
from ptxemu.engine.fusion.context import Row
from ptxemu.engine.fusion.planning import Outline
from ptxemu.engine.fusion.regions import draft_region
from ptxemu.engine.tables import Tables
from ptxemu.jit import NULL, POINTER, U64, when
from ptxemu.model.program import Program
from ptxemu.model.state import ALL_LANES, Step, WarpState
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.residents import Resident

# Costs, in the time of one unfused step. Ratios between them hold better from machine to machine than seconds do.
_EMITTING = 200_000, 40_000  # for a region, and for each of its instructions
_COMPILING = 2_000_000, 150_000
_REVIEWING = 300_000, 10_000  # for a program, and for each of its instructions
_LONGEST_GAP = 20  # times the cost of a review
_FEWEST_VISITS = 100

PARTIAL, WHOLE = 0, 1
"""The two versions of a region: for a path of some lanes, and for one of all 32."""


def fusion_mode() -> str:
    if (mode := os.environ.get("PTXEMU_FUSE") or "auto") not in ("auto", "always", "never"):
        raise LaunchError(f"PTXEMU_FUSE is {mode!r}", hint="it can be auto, always or never")
    return mode


class Fuser:
    """In its copy of the steps each segment starts with a gate, which leads to its region or else counts the visit."""

    def __init__(self, program: Program, tables: Tables, row: Row, *, at_once: bool) -> None:
        self._program, self._tables, self._row, self._at_once = program, tables, row, at_once
        self.steps = tables.steps
        self._has_gates = False
        self._outlines: dict[int, Outline] = {}
        self._visits = np.zeros((len(program.instructions), 2), np.int64)
        self._has_run = np.zeros(len(program.instructions), bool)
        self._drafts: dict[tuple[int, int], tuple[list[int], jit.Draft]] = {}
        self._lengths = np.zeros(len(program.instructions), np.int64)
        self._credit = 0  # unfused steps that no compilation has been charged to yet
        self._steps_run = 0
        self._review_cost = self._review_at = _REVIEWING[0] + _REVIEWING[1] * len(program.instructions)

    def review(self, execution: Execution, resident: Resident, steps: int) -> None:
        """A chance to make the program faster, after `resident`, which counts visits, has run so many more steps."""
        self._steps_run += steps
        due = not self._has_gates if self._at_once else self._steps_run >= self._review_at
        if due:
            with LOCK:
                gap = min(max(self._review_cost, self._steps_run // 4), _LONGEST_GAP * self._review_cost)
                self._review_at = self._steps_run + gap
                if not self._has_gates:
                    self._add_gates()
                self._fuse_hot_regions(resident)
        execution.launch.steps = ctypes.addressof(self.steps)

    def fuse_now(self, entry: int, version: int) -> None:
        with LOCK:
            outline = self._outlines[entry]
            region = outline.region(entry, lambda _: True)
            self._install(entry, version, draft_region(outline, region, whole_warp=version == WHOLE))

    def _add_gates(self) -> None:
        for function in self._program.functions:
            outline = Outline(self._program, function, self._tables, self._row)
            self._outlines |= dict.fromkeys(outline.segments, outline)
        steps = type(self._tables.steps).from_buffer_copy(self._tables.steps)
        for pc, step in enumerate(steps):
            step.plain_handler = step.handler
            if pc in self._outlines:
                self._lengths[pc] = len(self._outlines[pc].segments[pc])
                step.handler = step.gate = _gate(self._at_once).address
        self.steps, self._has_gates = steps, True

    def _fuse_hot_regions(self, resident: Resident) -> None:
        self._credit += int(resident.visits.sum(axis=1) @ self._lengths)
        self._visits += resident.visits
        resident.visits[:] = 0
        self._has_run |= self._visits.any(axis=1)
        for version in (WHOLE, PARTIAL):
            for entry in np.flatnonzero(self._visits[:, version]).tolist():
                self._consider(entry, version)

    def _consider(self, entry: int, version: int) -> None:
        """Emit a region once its visits have cost as much as that, and compile it once there is credit for that."""
        outline, visits = self._outlines[entry], self._visits[:, version]
        if self.steps[entry].fused[version] or visits[entry] < _FEWEST_VISITS:
            return
        region = outline.region(entry, lambda start: self._has_run[start])
        spent, size = int(visits[region] @ self._lengths[region]), int(self._lengths[region].sum())
        emitting, compiling = (fixed + each * size for fixed, each in (_EMITTING, _COMPILING))
        if spent < emitting:
            return
        drafted, draft = self._drafts.get((entry, version), ([], None))
        if draft is None or drafted != region:
            draft = draft_region(outline, region, whole_warp=version == WHOLE)
            self._drafts[entry, version] = region, draft
        cost = 0 if draft.is_cached() else compiling
        if self._credit >= cost:
            self._credit -= cost
            self._install(entry, version, draft)
            del self._drafts[entry, version]
            visits[region] = 0

    def _install(self, entry: int, version: int, draft: jit.Draft) -> None:
        step = self.steps[entry]
        step.fused[version] = draft.compile().address
        # The version for a whole warp sends any other back to the gate.
        step.handler = step.fused[WHOLE] or step.gate


@functools.cache
def _gate(at_once: bool) -> jit.Compiled:
    def gate(state: WarpState, step: Step) -> Step:
        version = (state.active == ALL_LANES).to(U64)
        regions = jit.Array(step.address_of("fused"), POINTER)
        with when(regions[version] == NULL):
            if at_once:
                jit.call_python(_fuse_now, step.pc, version)
            else:
                visits = jit.Array(state.cluster.visits, U64)
                visits[step.pc.to(U64) * 2 + version] += 1
                jit.leave(jit.call_pointer(step.plain_handler, Step, state, step))
        following: Step = jit.call_pointer(regions[version], Step, state, step)
        return following

    return jit.draft(gate, [WarpState, Step], optimize=True).compile()


@jit.callback
def _fuse_now(execution: Execution, entry: int, version: int) -> None:
    execution.attached(Fuser).fuse_now(entry, version)
