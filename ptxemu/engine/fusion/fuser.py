"""Decides what to fuse, and when: a hot region, once running it unfused has taken much longer than emitting it will."""

from __future__ import annotations

import copy
import ctypes
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import LOCK
from ptxemu.engine.fusion import pitches
from ptxemu.engine.fusion.context import Formation
from ptxemu.engine.fusion.gates import PARTIAL, WHOLE, Gates
from ptxemu.engine.fusion.planning import Lessons, Planner, RegionPlan
from ptxemu.engine.fusion.time_sheet import TimeSheet
from ptxemu.engine.tables import Tables
from ptxemu.model.program import Program
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.residents import Resident

if TYPE_CHECKING:
    from ptxemu.jit.background import BackgroundJob

# Seconds of running, and so many more for each instruction of the program, after which it is worth...
_RECALLING = 1e-4, 2e-6  # looking for an earlier process's regions
_COUNTING = 0.03, 1e-4  # counting visits
_REVIEWING = 0.03, 2e-5  # looking at the counts again

_PAYBACK = 2
_LINES_PER_JOB = 20_000

# How large a region may be. LLVM takes about a second for 10,000. At once, nothing says which parts will ever run.
_ROOM, _ROOM_AT_ONCE, _ROOM_FOR_A_COPY = 16_000, 5000, 500


def fusion_mode() -> str:
    if (mode := os.environ.get("PTXEMU_FUSE") or "auto") not in ("auto", "always", "never"):
        raise LaunchError(f"PTXEMU_FUSE is {mode!r}", hint="it can be auto, always or never")
    return mode


def draft_region(planner: Planner, plan: RegionPlan) -> jit.Draft:
    from ptxemu.engine.fusion import walks  # Most processes never get this far.

    return walks.draft_region(planner, plan)


class _Way(NamedTuple):
    """Where a region starts, and for which paths."""

    entry: int
    version: int


class _Fused(NamedTuple):
    segments: frozenset[int]
    code: jit.Compiled


@dataclass
class _Progress:
    """How far fusing a program has come. A later process starts from there."""

    lessons: Lessons
    segments: list[range] = field(default_factory=list)
    regions: dict[_Way, _Fused] = field(default_factory=dict)
    outdated: set[_Way] = field(default_factory=set)
    """The regions in which a guess keeps failing."""


class _Job(NamedTuple):
    """Regions that are being compiled."""

    regions: dict[_Way, frozenset[int]]
    compilation: BackgroundJob


class Fuser:
    """Fuses one program, for launches of one shape. `at_once`, a region is compiled when a path first comes to it."""

    def __init__(self, program: Program, tables: Tables, formation: Formation, *, at_once: bool) -> None:
        self._program, self._tables, self._formation, self._at_once = program, tables, formation, at_once
        self._progress = _Progress(Lessons(None) if at_once else Lessons())
        self._planner = Planner(program, tables, formation, self._progress.lessons)
        self._gates: Gates | None = None
        self._sheet: TimeSheet  # It comes with the gates.
        self._has_recalled = False
        self._memo: str | None = None
        self._job: _Job | None = None
        self._seconds = self._tallied_at = 0.0
        self._steps = 0  # since the last tally
        self._due_at = 0.0 if at_once else self._time_for(_RECALLING)

    def review(self, execution: Execution, resident: Resident, steps: int = 0, seconds: float = 0) -> None:
        """A chance to make the program faster, after `resident`, which counts visits, has run for so much longer."""
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        if self._job or self._seconds >= self._due_at:
            with LOCK:
                self._collect_job(resident)
                if not self._job and self._seconds >= self._due_at:
                    self._take_next_step(execution, resident)
        if self._gates:
            self._check_pitches(execution)
            execution.launch.steps = ctypes.addressof(self._gates.steps)

    def fuse_now(self, entry: int, version: int) -> None:
        with LOCK:
            segments = self._planner.region(entry, version)
            is_again = any(
                way.version == version and entry in each.segments for way, each in self._progress.regions.items()
            )
            plan = RegionPlan(entry, version, segments, _ROOM_FOR_A_COPY if is_again else _ROOM_AT_ONCE)
            code = draft_region(self._planner, plan).compile()
            self._install({_Way(entry, version): _Fused(segments, code)})

    def _time_for(self, cost: tuple[float, float]) -> float:
        return cost[0] + cost[1] * len(self._program.instructions)

    def _take_next_step(self, execution: Execution, resident: Resident) -> None:
        self._due_at = math.inf if self._at_once else self._seconds + self._time_for(_REVIEWING)
        if self._gates:
            self._tally(resident)
            self._start_job()
        elif self._at_once or self._has_recalled:
            outlines = (self._planner.outline(function.pcs.start) for function in self._program.functions)
            self._progress.segments = [segment for outline in outlines for segment in outline.segments.values()]
            self._guess_pitches(execution)
            self._add_gates(resident)
        else:
            self._recall(resident)

    def _recall(self, resident: Resident) -> None:
        self._has_recalled, self._memo = True, jit.describe((self._tables.identity(), self._formation))
        if earlier := jit.recall(self._memo):
            self._progress, self._planner.lessons = earlier, earlier.lessons
            self._add_gates(resident)
            self._install(earlier.regions)
        else:
            self._due_at = self._time_for(_COUNTING)

    def _guess_pitches(self, execution: Execution) -> None:
        loads = pitches.pitch_loads(self._program, self._planner.predictions(self._planner.premises(0), {}))
        if loads:
            self._progress.lessons.pitches = self._pitches_of(execution, loads)
            self._planner.think_again()

    def _check_pitches(self, execution: Execution) -> None:
        """One that has changed is not guessed again. Regions test them too, since launches may run at once."""
        lessons = self._progress.lessons
        if (guessed := lessons.pitches) and (given := self._pitches_of(execution, guessed)) != guessed:
            with LOCK:
                assert self._gates
                lessons.pitches, self._job = dict(lessons.pitches.items() & given.items()), None
                self._planner.think_again()
                for way in self._progress.regions:
                    self._gates.open(*way, None)
                self._progress.regions.clear()
                jit.remember(self._memo, self._progress)

    def _pitches_of(self, execution: Execution, loads: Iterable[int]) -> dict[int, int]:
        window = execution.launch.param_window
        parameters = ctypes.string_at(window.host_address, window.size)
        return {pc: pitches.value_loaded(self._program.instructions[pc], parameters) for pc in loads}

    def _add_gates(self, resident: Resident) -> None:
        self._sheet = TimeSheet(self._tables, self._progress.segments)
        self._tallied_at, self._steps, resident.visits[:] = self._seconds, 0, 0
        self._gates = Gates(self._tables, self._progress.segments, _fuse_now if self._at_once else None)

    def _tally(self, resident: Resident) -> None:
        visits, resident.visits[:] = resident.visits.copy(), 0
        visited = self._sheet.enter(visits, self._steps, self._seconds - self._tallied_at)
        self._tallied_at, self._steps = self._seconds, 0
        self._learn(visited, self._sheet.failing_guesses(self._time_for(_REVIEWING)))

    def _learn(self, visited: set[tuple[int, int]], let_downs: set[int]) -> None:
        progress, lessons = self._progress, self._progress.lessons
        assert lessons.visited is not None
        if not (visited <= lessons.visited and let_downs <= lessons.let_downs):
            self._planner.think_again()
        for pc in let_downs - lessons.let_downs:
            start = next(segment.start for segment in progress.segments if pc in segment)
            progress.outdated.update(way for way, fused in progress.regions.items() if start in fused.segments)
        lessons.visited |= visited
        lessons.let_downs |= let_downs

    def _start_job(self) -> None:
        regions: dict[_Way, frozenset[int]] = {}
        drafts: list[jit.Draft] = []
        for _, way, segments in sorted(self._worthwhile_regions(), key=lambda found: -found[0]):
            regions[way] = segments
            drafts.append(draft_region(self._planner, RegionPlan(*way, segments, _ROOM)))
            if sum(each.lines for each in drafts) > _LINES_PER_JOB:
                break
        if drafts:
            from ptxemu.jit.background import BackgroundJob

            self._job = _Job(regions, BackgroundJob(drafts))
            self._progress.outdated -= regions.keys()

    def _worthwhile_regions(self) -> Iterator[tuple[float, _Way, frozenset[int]]]:
        """Each with its gain for the effort. A segment within one gets its own only if paths still come to it."""
        sheet, covered = copy.deepcopy(self._sheet), set[int]()
        hot = [_Way(pc, version) for version in (WHOLE, PARTIAL) for pc in sheet.hot_segments(version)]
        for way in [*sorted(self._progress.outdated), *(way for way in hot if way not in self._progress.regions)]:
            is_outdated = way in self._progress.outdated
            if not is_outdated and way.entry in covered:
                continue
            segments = self._planner.region(*way)
            gain = sheet.gain(segments, way.version)
            if gain >= _PAYBACK or is_outdated:
                covered.update(segments)
                sheet.charge(segments, way.version)
                yield math.inf if is_outdated else gain, way, segments

    def _collect_job(self, resident: Resident) -> None:
        if self._job and self._job.compilation.is_inherited:
            self._job = None
        if self._job and self._job.compilation.is_done:
            (regions, compilation), self._job = self._job, None
            codes = compilation.results()
            self._install({way: _Fused(regions[way], code) for way, code in zip(regions, codes, strict=True)})
            self._tally(resident)
            jit.remember(self._memo, self._progress)
            for way, segments in regions.items():
                self._sheet.charge(segments, way.version)

    def _install(self, regions: dict[_Way, _Fused]) -> None:
        assert self._gates
        self._progress.regions.update(regions)
        for way, fused in regions.items():
            self._gates.open(*way, fused.code)


@jit.callback
def _fuse_now(execution: Execution, entry: int, version: int) -> None:
    execution.attached(Fuser).fuse_now(entry, version)
