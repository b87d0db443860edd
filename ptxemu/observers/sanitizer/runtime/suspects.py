"""A race on a load is a fault only if the value matters. Until it does, the load is a *suspect*."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.jit import U32, Host
from ptxemu.model.conduct import Act
from ptxemu.model.state import ALL_LANES, WarpState
from ptxemu.observers.sanitizer.runtime import race_wording
from ptxemu.observers.sanitizer.runtime.race_wording import Uses
from ptxemu.observers.sanitizer.runtime.shadows import Shadows
from ptxemu.observers.sanitizer.runtime.sides import Race
from ptxemu.observers.sanitizer.runtime.usage import SUSPECT_COLUMN, Fate, Routes
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Effect
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.pages import host_address, zeroed_pages

_FATES_REMEMBERED = 4096


class _Load(NamedTuple):
    pc: int
    lanes: int
    spoilt: int  # bit i: byte i of what some lane loads


class Suspects:
    """They are kept by the address of their warp's row."""

    def __init__(self, execution: Execution, shadows: Shadows) -> None:
        self._execution, self._sites = execution, shadows.sites.records
        self._routes = execution.program.derived(Routes)
        width = self._routes.column_count
        warps = math.prod(execution.configuration.grid) * execution.plan.warps_per_block
        self._table = zeroed_pages(warps * width * U32.size).view(np.uint32).reshape(warps, width)
        self._awaited = np.zeros(width, np.uint8)
        common = shadows.common
        common.usage, common.usage_columns = host_address(self._table), width
        common.awaited_columns, self._first_row = host_address(self._awaited), common.usage
        self._waiting: dict[int, dict[tuple[_Load, int], Race]] = defaultdict(dict)
        self._fate = functools.lru_cache(_FATES_REMEMBERED)(self._work_out_fate)
        execution.attach(Uses())

    def examine(self, race: Race) -> int:
        """The lanes of its read whose value has mattered already."""
        read = race.access
        row = (read.agent >> WARP_BITS) * self._execution.plan.warps_per_block + read.agent % (1 << WARP_BITS)
        shared, spoilt = read.bytes & race.other.bytes, 0
        for offset in {read.offsets[lane] for lane in lanes_in(race.lanes)}:
            spoilt |= (shared >> offset) % (1 << read.size)
        load = _Load(read.pc, race.lanes, spoilt)
        if not (lanes := self._mattering(load, row)):
            self._table[row, SUSPECT_COLUMN] = 1
            self._waiting[row].setdefault((load, race.other.pc), race)
        return lanes

    def review(self, warp: Host[WarpState], address: int) -> None:
        """The warp has got further."""
        row = self._row_at(address)
        for key, race in list(self._waiting[row].items()):
            if lanes := self._mattering(key[0], row):
                del self._waiting[row][key]
                race_wording.report(self._execution, warp, race.of_lane(lanes_in(lanes)[0]), pc=race.access.pc)

    def acquit(self, address: int) -> None:
        """The warp has ended."""
        self._waiting.pop(self._row_at(address), None)

    def _row_at(self, address: int) -> int:
        index: int = (address - self._first_row) // self._table.strides[0]
        return index

    def _mattering(self, load: _Load, row: int) -> int:
        fate = self._fate(load, self._table[row].tobytes())
        if fate.pc is None:
            return 0
        self._sites[load.pc].value_matters = True
        self._execution.attached(Uses).setdefault(load.pc, fate.pc)
        return (fate.lanes & load.lanes) or load.lanes

    def _work_out_fate(self, load: _Load, row: bytes) -> Fate:
        instruction = self._execution.program.instructions[load.pc]
        form, lanes = instruction.form, load.lanes
        if Act.LOADS not in form.acts:
            return Fate(load.pc, lanes)
        if Act.CONVERGES in form.acts:
            results, lanes = instruction.writes, ALL_LANES
        else:
            elements = form.outputs[0].operands
            size = form.kinds[elements[0]].type.size
            spoilt = (each for index, each in enumerate(elements) if (load.spoilt >> (index * size)) % (1 << size))
            results = [register for each in spoilt if (register := instruction.operands[each].register)]
        fate = self._routes.fate(load.pc, results, lanes, np.frombuffer(row, np.uint32).tolist())
        self._awaited[list(fate.awaited)] = True
        return fate


@jit.callback
def examine(
    execution: Execution, touch: Host[Touch], earlier: Host[Footprint], lanes: int, earlier_lanes: int, kind: int
) -> int:
    """Of the lanes of the current access, those whose race is a fault by now."""
    race = Race.of(touch, lanes, earlier, earlier_lanes, Conflict(kind))
    if touch.entry.effect == Effect.READ:
        return execution.attached(Suspects).examine(race)
    race = race.reversed()
    writers = 0
    for reader in lanes_in(execution.attached(Suspects).examine(race)):
        writers |= race.of_lane(reader).other_lanes
    return writers


@jit.callback
def review(execution: Execution, warp: Host[WarpState], row: int) -> None:
    execution.attached(Suspects).review(warp, row)


@jit.callback
def acquit(execution: Execution, row: int) -> None:
    execution.attached(Suspects).acquit(row)
