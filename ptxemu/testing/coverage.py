"""Which lines ran, and which guards were never true. They are lines of CUDA C++ or Python, if the user wrote that."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ptxemu.assembler.assembly import Unit
from ptxemu.assembler.symbols import FunctionSymbol
from ptxemu.base.inlining import ChainReader
from ptxemu.base.source import Position, Source, printable
from ptxemu.base.source_files import is_library_file
from ptxemu.base.tables import in_columns
from ptxemu.engine.observer import Observer
from ptxemu.jit import U64, Field, Struct
from ptxemu.launch import evaluation
from ptxemu.launch.compilation import Executable
from ptxemu.launch.preparation import observing_every_launch
from ptxemu.machine.hooks import Hooks, WatchedWarp
from ptxemu.model.program import Flow, Instruction
from ptxemu.model.state import ObserverSlot
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import host_address

_OF_A_BRANCH = {"true": "taken", "false": "not taken"}


class Tally(Struct):
    """How often a warp came to an instruction, and found its guard true in some lane, and false in some lane."""

    reached = Field(U64)
    true = Field(U64)
    false = Field(U64)


class _Point(NamedTuple):
    """A field of an instruction's `Tally`, charged to a `line` of a `file`.

    `version` tells apart the texts that have no file. A file of source code may have many compiled forms, as a Triton
    kernel does: `unit` says which the instruction is in, and `ptx_line` and `column` where.
    """

    file: str
    version: int
    line: int
    unit: int
    ptx_line: int
    column: int
    field: str


class _File(NamedTuple):
    """`guards` are by line, and then by a number within the line."""

    name: str
    lines: Counter[int]
    guards: dict[int, dict[int, dict[str, int]]]


class _Charges:
    """The lines that each instruction of one unit counts for."""

    def __init__(self, unit: Unit, functions: Iterable[FunctionSymbol]) -> None:
        self._source, self._checksum = unit.source, zlib.crc32(unit.source.text.encode(errors="replace"))
        self._is_source_code = unit.source.is_generated and bool(unit.files)
        self._lines: dict[Position, list[tuple[str, int]]] = {}
        self._absolute = functools.cache(_absolute)
        for function in functions if self._is_source_code else ():
            if body := function.body:
                labels = {label.name: label.index for label in body.labels}
                locs = [each.origin for each in body.instructions]
                chains = ChainReader(unit.source, unit.files, function.name).chains(locs, labels)
                for instruction, chain in zip(body.instructions, chains, strict=True):
                    own = (each for each in chain if not is_library_file(each.file))
                    self._lines[instruction.at] = [(self._absolute(each.file), each.line) for each in own]

    def rows(self, instruction: Instruction, reached: int, true: int, false: int) -> list[tuple[Any, ...]]:
        counts, at = _counts(instruction, reached, true, false), instruction.at
        if not self._is_source_code:
            place = self._absolute(self._source.name), self._checksum, at.line, 0, 0, at.column
            return [(*place, field, count) for field, count in counts.items()]
        if instruction.form.flow is Flow.BRANCH and not instruction.hidden:
            # Which way a compiler's branch is true says nothing of the `if` that it came from.
            counts = {_OF_A_BRANCH.get(field, field): count for field, count in counts.items()}
        # A call has run if what it inlines has, but the guards are the innermost line's.
        return [
            (file, 0, line, self._checksum, *at, field, count)
            for depth, (file, line) in enumerate(self._lines.get(at, ()))
            for field, count in counts.items()
            if field == "reached" or depth == 0
        ]


class Coverage:
    """The sum of any number of launches."""

    def __init__(self) -> None:
        self._counts: Counter[_Point] = Counter()
        self._lock = threading.Lock()
        self._charges: dict[Source, _Charges] = {}
        self._modules: set[Source] = set()

    def measuring(self) -> AbstractContextManager[None]:
        """Count every launch that this process makes meanwhile."""
        return observing_every_launch(self._observers_for)

    def rows(self) -> list[tuple[Any, ...]]:
        """Plain data, for `merge` in another process."""
        return [(*point, count) for point, count in self._counts.items()]

    def merge(self, rows: Iterable[tuple[Any, ...]]) -> None:
        with self._lock:
            for *point, count in rows:
                self._counts[_Point(*point)] += count

    def table(self) -> str:
        rows = [("File", "Lines", "Run", "Cover", "Never run", "Guard never true")]
        for name, lines, guards in self._by_file():
            run = sum(map(bool, lines.values()))
            never_true = {line for line in guards if _is_never_true(guards[line].values())}
            missed = _ranges(lines, {line for line, count in lines.items() if not count})
            figures = str(len(lines)), str(run), f"{100 * run // len(lines)}%"
            rows.append((printable(_relative(name)), *figures, missed, _ranges(lines, never_true)))
        return in_columns(rows, "<>>><<")

    def lcov(self) -> str:
        """A guard is a branch with two ways: true, then false. Text that has no file is left out."""
        records = []
        for name, lines, guards in self._by_file():
            if not os.path.isfile(name):
                continue
            records.append(f"SF:{_relative(name)}")
            ways = [
                (line, number, way, count if any(guard.values()) else "-")
                for line in guards
                for number, guard in guards[line].items()
                for way, count in enumerate(guard[field] for field in sorted(guard, reverse=True))
            ]
            records += ["BRDA:{},{},{},{}".format(*each) for each in ways]
            records += [f"BRF:{len(ways)}", f"BRH:{sum(each[-1] not in (0, '-') for each in ways)}"]
            records += [f"DA:{line},{count}" for line, count in lines.items()]
            records += [f"LF:{len(lines)}", f"LH:{sum(map(bool, lines.values()))}", "end_of_record"]
        return "".join(f"{record}\n" for record in records)

    def _by_file(self) -> list[_File]:
        """A line has run as often as its busiest instruction, in each unit."""
        files: dict[tuple[str, int], _File] = {}
        for (name, version, line), points in itertools.groupby(sorted(self._counts), lambda point: point[:3]):
            file = files.setdefault((name, version), _File(name, Counter(), {}))
            runs, guards = Counter[int](), defaultdict[tuple[int, ...], dict[str, int]](dict)
            for point in points:
                if point.field == "reached":
                    runs[point.unit] = max(runs[point.unit], self._counts[point])
                else:
                    guards[point.unit, point.ptx_line, point.column][point.field] = self._counts[point]
            file.lines[line] = runs.total()
            # In PTX, a guard is known by its column.
            numbers = range(len(guards)) if not version else [column for *_, column in guards]
            file.guards[line] = dict(zip(numbers, guards.values(), strict=True))
        return list(files.values())

    def _observers_for(self, executable: Executable) -> list[Observer]:
        assembly = executable.assembly
        if assembly.source.name == evaluation.SOURCE_NAME:  # `evaluate` wraps it in a kernel that nobody wrote.
            return []
        if assembly.source not in self._modules:
            for number, unit in enumerate(assembly.units):
                functions = [each for each in assembly.functions if each.unit == number]
                charges = self._charges[unit.source] = _Charges(unit, functions)
                # Functions that no launch reaches count too, as never run.
                for body in filter(None, (each.body for each in functions)):
                    self.merge(row for each in body.instructions for row in charges.rows(each, 0, 0, 0))
            self._modules.add(assembly.source)
        return [_Counter(self, self._charges)]


def _absolute(name: str) -> str:
    return os.path.abspath(name) if os.path.isfile(name) else name


def _is_never_true(guards: Iterable[Mapping[str, int]]) -> bool:
    """Of a line's guards: one that is unrolled, or repeated for each element, is true if any copy is."""
    reached = [guard for guard in guards if "true" in guard and any(guard.values())]
    return bool(reached) and not any(guard["true"] for guard in reached)


class _CoverageHooks(Hooks):
    slot = ObserverSlot.COVERAGE

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        tally = Tally(cls.native_state(warp.launch))[warp.step.pc]
        tally.reached += 1
        tally.true += (warp.mask != 0).to(U64)
        tally.false += (warp.mask != warp.state.active).to(U64)


class _Counter(Observer):
    hooks = _CoverageHooks

    def __init__(self, coverage: Coverage, charges: Mapping[Source, _Charges]) -> None:
        self._coverage, self._charges = coverage, charges

    def start(self, execution: Execution) -> int:
        self._tallies = np.zeros((len(execution.program.instructions), Tally.SIZE // U64.size), np.uint64)
        return host_address(self._tallies)

    def finish(self, execution: Execution) -> None:
        program, tallies = execution.program, self._tallies.tolist()
        for function in program.functions:
            charges, reached = self._charges[function.source], (pc for pc in function.pcs if tallies[pc][0])
            self._coverage.merge(
                row for pc in reached for row in charges.rows(program.instructions[pc], *tallies[pc][:3])
            )


def _counts(instruction: Instruction, reached: int, true: int, false: int) -> dict[str, int]:
    if instruction.hidden:
        # A guarded call is assembled as a branch around it, with the opposite guard.
        return {"reached": reached - false, "true": false, "false": true} if instruction.guard else {}
    return {"reached": reached} | ({"true": true, "false": false} if instruction.guard else {})


def _ranges(lines: Iterable[int], chosen: set[int]) -> str:
    """Lines with no instruction do not break a range."""
    runs: list[list[int]] = [[]]
    for line in lines:
        if line in chosen:
            runs[-1].append(line)
        elif runs[-1]:
            runs.append([])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if run)


def _relative(name: str) -> str:
    return name.removeprefix(os.path.join(os.getcwd(), ""))
