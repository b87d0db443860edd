"""Decides what to fuse, and when: a hot region, once running it unfused has taken much longer than emitting it will."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import LOCK
from ptxemu.engine.fusion.gates import PARTIAL, WHOLE, Gates
from ptxemu.engine.fusion.planning import Outline
from ptxemu.engine.fusion.regions import draft_region
from ptxemu.engine.tables import Tables
from ptxemu.model.program import Program
from ptxemu.model.state import Shape
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.residents import Resident

if TYPE_CHECKING:
    from ptxemu.jit.background import BackgroundJob

# Seconds of running, and so many more for each instruction of the program, after which it is worth...
_RECALLING = 1e-4, 2e-6  # looking for an earlier process's regions
_COUNTING = 0.03, 1e-4  # counting visits
_REVIEWING = 0.03, 2e-5  # looking at the counts again

# Seconds that emitting takes: for a region, and for each line of its instructions' handlers.
_EMITTING = 1e-3, 1.5e-6
_PAYBACK = 2
_FUSED_STEPS_PER_STEP = 6  # in the time that they take
_FEWEST_VISITS = 50
_LINES_PER_JOB = 30_000


def fusion_mode() -> str:
    if (mode := os.environ.get("PTXEMU_FUSE") or "auto") not in ("auto", "always", "never"):
        raise LaunchError(f"PTXEMU_FUSE is {mode!r}", hint="it can be auto, always or never")
    return mode


class _Way(NamedTuple):
    """Where a region starts, and for which paths."""

    entry: int
    version: int


class _Progress(NamedTuple):
    """How far fusing a program has come. A later process starts from there."""

    segments: list[range]
    regions: dict[_Way, jit.Compiled]


class _Job(NamedTuple):
    """Regions that are being compiled."""

    regions: dict[_Way, list[int]]
    compilation: BackgroundJob


class Fuser:
    """Fuses one program, for blocks of one shape. `at_once`, every region is compiled when a path first comes to it."""

    def __init__(self, program: Program, tables: Tables, block: Shape, *, at_once: bool) -> None:
        self._program, self._tables, self._block, self._at_once = program, tables, block, at_once
        self._gates: Gates | None = None
        self._progress = _Progress([], {})
        self._has_recalled = False
        self._memo: str | None = None
        self._outlines: dict[int, Outline] = {}
        self._job: _Job | None = None
        self._seconds = self._reviewed_at = 0.0
        self._steps = 0  # since the last review
        self._due_at = 0.0 if at_once else self._time_for(_RECALLING)
        # For each segment and version: its visits, and the seconds that they took, that no region has been charged to.
        self._visits = np.zeros((len(program.instructions), 2), np.int64)
        self._spent = np.zeros((len(program.instructions), 2))
        self._has_run = np.zeros(len(program.instructions), bool)

    def review(self, execution: Execution, resident: Resident, steps: int = 0, seconds: float = 0) -> None:
        """A chance to make the program faster, after `resident`, which counts visits, has run for so much longer."""
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        if self._job or self._seconds >= self._due_at:
            with LOCK:
                self._collect_job(resident)
                if not self._job and self._seconds >= self._due_at:
                    self._take_next_step(resident)
        if self._gates:
            execution.launch.steps = ctypes.addressof(self._gates.steps)

    def fuse_now(self, entry: int, version: int) -> None:
        with LOCK:
            outline = self._outline(entry)
            region = outline.region(entry, lambda _: True)
            self._install({_Way(entry, version): draft_region(outline, region, whole_warp=version == WHOLE).compile()})

    def _time_for(self, cost: tuple[float, float]) -> float:
        return cost[0] + cost[1] * len(self._program.instructions)

    def _take_next_step(self, resident: Resident) -> None:
        self._due_at = math.inf if self._at_once else self._seconds + self._time_for(_REVIEWING)
        if self._gates:
            self._tally(resident)
            self._fuse_hot_regions()
        elif self._at_once or self._has_recalled:
            outlines = (self._outline(function.pcs.start) for function in self._program.functions)
            self._add_gates([segment for outline in outlines for segment in outline.segments.values()])
        else:
            self._recall()

    def _recall(self) -> None:
        self._has_recalled, self._memo = True, jit.describe((self._tables.identity(), self._block))
        if earlier := jit.recall(self._memo):
            self._add_gates(earlier.segments)
            self._install(earlier.regions)
        else:
            self._due_at = self._time_for(_COUNTING)

    def _add_gates(self, segments: list[range]) -> None:
        self._progress = _Progress(segments, {})
        self._lengths, self._lines = np.zeros((2, len(self._program.instructions)), np.int64)
        for segment in segments:
            self._lengths[segment.start] = len(segment)
            self._lines[segment.start] = sum(self._tables.handlers[pc].lines for pc in segment)
        self._reviewed_at, self._steps = self._seconds, 0
        self._gates = Gates(self._tables, segments, _fuse_now if self._at_once else None)

    def _outline(self, pc: int) -> Outline:
        function = self._program.function_at(pc)
        if function.pcs.start not in self._outlines:
            self._outlines[function.pcs.start] = Outline(self._program, function, self._tables, self._block)
        return self._outlines[function.pcs.start]

    def _tally(self, resident: Resident) -> None:
        """Share the time since the last review among the segments. Going by time charges an `mma` for what it costs."""
        visits, resident.visits[:] = resident.visits.copy(), 0
        unfused = visits * self._lengths[:, None]
        total = unfused.sum() + max(self._steps - unfused.sum(), 0) / _FUSED_STEPS_PER_STEP
        self._spent += unfused * ((self._seconds - self._reviewed_at) / max(total, 1))
        self._visits += visits
        self._has_run |= visits.any(axis=1)
        self._reviewed_at, self._steps = self._seconds, 0

    def _fuse_hot_regions(self) -> None:
        regions: dict[_Way, list[int]] = {}
        drafts: list[jit.Draft] = []
        for _, way, region in sorted(self._hot_regions(), reverse=True):
            regions[way] = region
            drafts.append(draft_region(self._outline(way.entry), region, whole_warp=way.version == WHOLE))
            if sum(each.lines for each in drafts) > _LINES_PER_JOB:
                break
        if drafts:
            from ptxemu.jit.background import BackgroundJob

            self._job = _Job(regions, BackgroundJob(drafts))

    def _hot_regions(self) -> Iterator[tuple[float, _Way, list[int]]]:
        """Each with its gain for the effort. A segment within one gets its own only if paths still come to it."""
        for version in (WHOLE, PARTIAL):
            spent, covered = self._spent[:, version].copy(), set[int]()
            for entry in np.flatnonzero(self._visits[:, version] >= _FEWEST_VISITS).tolist():
                if entry in covered or _Way(entry, version) in self._progress.regions:
                    continue
                region = self._outline(entry).region(entry, lambda start: self._has_run[start])
                gain = spent[region].sum() / (_EMITTING[0] + _EMITTING[1] * self._lines[region].sum())
                if gain >= _PAYBACK:
                    covered.update(region)
                    spent[region] = 0
                    yield gain, _Way(entry, version), region

    def _collect_job(self, resident: Resident) -> None:
        if self._job and self._job.compilation.is_inherited:
            self._job = None
        if self._job and self._job.compilation.is_done:
            (regions, compilation), self._job = self._job, None
            self._install(dict(zip(regions, compilation.results(), strict=True)))
            jit.remember(self._memo, self._progress)
            self._tally(resident)
            for way, region in regions.items():
                self._visits[region, way.version] = self._spent[region, way.version] = 0

    def _install(self, regions: dict[_Way, jit.Compiled]) -> None:
        assert self._gates
        self._progress.regions.update(regions)
        for way, code in regions.items():
            self._gates.open(way.entry, way.version, code)


@jit.callback
def _fuse_now(execution: Execution, entry: int, version: int) -> None:
    execution.attached(Fuser).fuse_now(entry, version)
