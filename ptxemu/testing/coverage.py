"""Which lines of PTX ran, and which guards were never true."""

from __future__ import annotations

import os
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ptxemu.base.source import Source, printable
from ptxemu.base.tables import in_columns
from ptxemu.engine.observer import Observer
from ptxemu.jit import U64, Field, Struct
from ptxemu.launch import evaluation
from ptxemu.launch.compilation import Executable
from ptxemu.launch.preparation import observing_every_launch
from ptxemu.machine.hooks import Hooks, WatchedWarp
from ptxemu.model.program import Instruction
from ptxemu.model.state import ObserverSlot
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import host_address


class Tally(Struct):
    """How often a warp came to an instruction, and found its guard true in some lane, and false in some lane."""

    reached = Field(U64)
    true = Field(U64)
    false = Field(U64)


class _Point(NamedTuple):
    """A field of an instruction's `Tally`. `checksum` tells apart the texts that have no file."""

    file: str
    checksum: int
    line: int
    column: int
    field: str


class _File(NamedTuple):
    name: str
    lines: dict[int, int]
    guards: dict[tuple[int, int], dict[str, int]]


class Coverage:
    """The sum of any number of launches."""

    def __init__(self) -> None:
        self._counts: Counter[_Point] = Counter()
        self._lock = threading.Lock()
        self._files: dict[Source, tuple[str, int]] = {}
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
            never_true = {line for (line, _), guard in guards.items() if guard["false"] and not guard["true"]}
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
            for (line, column), guard in guards.items():
                counts = [guard["true"], guard["false"]]
                records += [f"BRDA:{line},{column},{way},{counts[way] if any(counts) else '-'}" for way in (0, 1)]
            taken = sum(bool(count) for guard in guards.values() for count in guard.values())
            records += [f"BRF:{2 * len(guards)}", f"BRH:{taken}"]
            records += [f"DA:{line},{count}" for line, count in lines.items()]
            records += [f"LF:{len(lines)}", f"LH:{sum(map(bool, lines.values()))}", "end_of_record"]
        return "".join(f"{record}\n" for record in records)

    def _by_file(self) -> list[_File]:
        files: dict[tuple[str, int], _File] = {}
        for (name, checksum, line, column, field), count in sorted(self._counts.items()):
            file = files.setdefault((name, checksum), _File(name, {}, defaultdict(dict)))
            if field == "reached":
                file.lines[line] = max(file.lines.get(line, 0), count)
            else:
                file.guards[line, column][field] = count
        return list(files.values())

    def _observers_for(self, executable: Executable) -> list[Observer]:
        assembly = executable.assembly
        if assembly.source.name == evaluation.SOURCE_NAME:  # `evaluate` wraps it in a kernel that nobody wrote.
            return []
        if assembly.source not in self._modules:
            files = [_identify(unit.source) for unit in assembly.units]
            self._files |= {unit.source: file for unit, file in zip(assembly.units, files, strict=True)}
            self._modules.add(assembly.source)
            # Functions that no launch reaches count too, as never run.
            for function in assembly.functions:
                instructions = function.body.instructions if function.body else []
                self.merge(row for each in instructions for row in _rows(files[function.unit], each, 0, 0, 0))
        return [_Counter(self, self._files)]


def _identify(source: Source) -> tuple[str, int]:
    name = os.path.abspath(source.name) if os.path.isfile(source.name) else source.name
    return name, zlib.crc32(source.text.encode(errors="replace"))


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

    def __init__(self, coverage: Coverage, files: Mapping[Source, tuple[str, int]]) -> None:
        self._coverage, self._files = coverage, files

    def start(self, execution: Execution) -> int:
        self._tallies = np.zeros((len(execution.program.instructions), Tally.SIZE // U64.size), np.uint64)
        return host_address(self._tallies)

    def finish(self, execution: Execution) -> None:
        program, tallies = execution.program, self._tallies.tolist()
        for function in program.functions:
            file, reached = self._files[function.source], (pc for pc in function.pcs if tallies[pc][0])
            self._coverage.merge(
                row for pc in reached for row in _rows(file, program.instructions[pc], *tallies[pc][:3])
            )


def _rows(
    file: tuple[str, int], instruction: Instruction, reached: int, true: int, false: int
) -> list[tuple[Any, ...]]:
    if instruction.hidden:
        # A guarded call is assembled as a branch around it, with the opposite guard.
        counts = {"reached": reached - false, "true": false, "false": true} if instruction.guard else {}
    else:
        counts = {"reached": reached} | ({"true": true, "false": false} if instruction.guard else {})
    return [(*file, *instruction.at, field, count) for field, count in counts.items()]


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
