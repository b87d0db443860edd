"""The memory behind each resident block's `Ledger`. Native code asks for it when its first block starts."""

from __future__ import annotations

import numpy as np

from ptxemu import jit
from ptxemu.jit import U32, Host, divide_up
from ptxemu.model.program import Program
from ptxemu.model.state import Frame
from ptxemu.observers.filter.runtime import duties
from ptxemu.observers.filter.runtime.granules import granules_of
from ptxemu.observers.filter.runtime.limits import LimitTables
from ptxemu.observers.filter.runtime.planes import Planes
from ptxemu.observers.filter.state import FILTER_SLOT, Ledger, Limits, ProxyLedger, span_of, tick_of
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address, zeroed_pages
from ptxemu.runtime.residents import Resident, whole_lines


class Ledgers:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._planes = execution, Planes()
        self._open: list[tuple[Resident, Host[Ledger], Bytes | None]] = []
        latest, dynamic = execution.program.derived(_LatestLimits), execution.configuration.dynamic_shared_bytes
        if (limits := latest.tables) is None or limits.dynamic_shared_bytes != dynamic:
            limits = latest.tables = LimitTables(execution.program, dynamic)
        self._limits = limits

    @property
    def claims(self) -> int | None:
        """None if there was one host thread, which cannot have overtaken itself."""
        return sum(ledger.claims for _, ledger, _ in self._open) if len(self._open) > 1 else None

    def open(self, resident: Resident) -> None:
        program, configuration = self._execution.program, self._execution.configuration
        ledger = Ledger.host(host_address(record := self._planes.take(Ledger.SIZE)))
        record.fill(0)
        ledger.tick, ledger.span = tick_of(configuration.block), span_of(configuration.grid, configuration.block)
        ledger.sites, ledger.shared_granule = self._limits.plain, program.derived(granules_of).in_shared
        stamps = divide_up(self._execution.plan.shared_bytes, ledger.shared_granule)
        ledger.shared_stamps = host_address(self._planes.take(stamps * U32.size))
        local_lanes = None
        if program.local_bytes:
            local_lanes = zeroed_pages(len(resident.warps) * program.local_bytes * U32.size)
            ledger.local_lanes = host_address(local_lanes)
        if (kernel := program.functions[0]).unwritten_bytes:
            ledger.garbage = host_address(self._planes.take(len(resident.warps) * kernel.frame_bytes))
        if program.derived(duties.uses_async_proxy):
            ledger.proxy = host_address(self._planes.take(ProxyLedger.SIZE))
            ledger.whole_shared.size = self._execution.plan.shared_bytes
            variables = [(each.offset, each.size) for each in self._execution.shared_variables]
            (table := self._planes.take(len(variables) * Limits.SIZE)).view(np.uint32)[:] = np.ravel(variables)
            ledger.shared_variables, ledger.shared_variable_count = host_address(table), len(variables)
        self._open.append((resident, ledger, local_lanes))
        for warp in resident.warps:
            warp.observer_state[FILTER_SLOT] = host_address(record)
            Frame.host(warp.kernel_frame).shadow = self._limits.plain

    def release(self) -> None:
        """Residents outlive the launch, and must not point here when the next one starts."""
        for resident, _, _ in self._open:
            for warp in resident.warps:
                warp.observer_state[FILTER_SLOT] = Frame.host(warp.kernel_frame).shadow = 0
            for frame in resident.call_frames:
                Frame.host(whole_lines(host_address(frame))).shadow = 0
        self._open = []
        self._planes.give_back()


class _LatestLimits:
    def __init__(self, program: Program) -> None:
        self.tables: LimitTables | None = None


@jit.callback
def open_ledger(execution: Execution, address: int) -> None:
    execution.attached(Ledgers).open(execution.residents[address])
