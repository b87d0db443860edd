"""Where each lane of a warp is, and what it waits for."""

import enum
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ptxemu.engine.tables import Tables
from ptxemu.jit import Host
from ptxemu.model.chips import REGISTER_FILES
from ptxemu.model.conduct import Act
from ptxemu.model.state import WARP_SIZE, Block, WarpState
from ptxemu.model.tensor_memory import CELL_COLUMNS
from ptxemu.model.traits import Trait
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, spell_numbers
from ptxemu.runtime.tensor_faults import describe_allocations
from ptxemu.runtime.whereabouts import describe_mbarrier


class Blame(enum.IntEnum):
    """How likely some lanes are to be the cause of a deadlock, by what they wait for. The worst are reported."""

    OWN_WARP = enum.auto()
    OWN_WARP_AT_BARRIER = enum.auto()
    OTHER_THREADS = enum.auto()
    MEMORY = enum.auto()
    RESOURCES = enum.auto()


class Wait(NamedTuple):
    """Lanes of one warp that are in one place for one reason."""

    blame: Blame
    lanes: int
    pc: int
    frame: int
    reason: str


class Waits:
    def __init__(self, execution: Execution, tables: Tables) -> None:
        self._execution, self._program, self._tables = execution, execution.program, tables

    def of(self, warp: Host[WarpState]) -> Iterator[Wait]:
        """Where each live lane of a warp is, and what it waits for."""
        groups: dict[Wait, int] = defaultdict(int)
        for lane in lanes_in(warp.live):
            groups[self._wait_of(warp, lane)._replace(lanes=0)] |= 1 << lane
        return (wait._replace(lanes=lanes) for wait, lanes in groups.items())

    def _wait_of(self, warp: Host[WarpState], lane: int) -> Wait:
        bit = 1 << lane
        pc, frame = (warp.pc, warp.frame) if warp.active & bit else (warp.lane_pc[lane], warp.lane_frame[lane])
        if warp.blocked:
            blame = Blame.RESOURCES if warp.waits_for_registers or warp.wanted_columns else Blame.OTHER_THREADS
            return Wait(blame, bit, warp.barrier_pc, frame, self._why_blocked(warp))
        if warp.at_barrier & bit:
            reason = f"at barrier {warp.barrier}, for the rest of the warp"
            return Wait(Blame.OWN_WARP_AT_BARRIER, bit, warp.barrier_pc, frame, reason)
        if warp.meeting & bit:
            absent = lanes_in(warp.meeting_members[lane] & warp.live & ~warp.meeting)
            return Wait(Blame.OTHER_THREADS, bit, pc, frame, f"for {spell_numbers('lane', absent)}")
        if (warp.joining | warp.converging) & bit:
            return Wait(Blame.OWN_WARP, bit, pc, frame, "for the rest of the warp")
        if (barrier := warp.polled_barrier[lane]) and self._polls_mbarrier(pc - 1):
            return Wait(Blame.MEMORY, bit, pc - 1, frame, f"for {describe_mbarrier(self._execution, warp, barrier)}")
        return Wait(Blame.MEMORY, bit, self._loop_culprit(pc), frame, "running")

    def _why_blocked(self, warp: Host[WarpState]) -> str:
        if warp.waits_for_cluster:
            others = self._execution.residents[warp.cluster].warps
            missing = sum((other.live & ~other.cluster_arrived).bit_count() for other in others)
            return f"at the cluster's barrier, for {missing} more threads"
        if warp.waits_for_warpgroup:
            return "for the other warps of the warpgroup"
        if warp.waits_for_peer:
            return "for the other block of the pair to allocate or free tensor memory too"
        if warp.wanted_columns:
            held = describe_allocations(Block.host(warp.block))
            return f"for {warp.wanted_columns} columns of tensor memory, but the block {held} of {CELL_COLUMNS}"
        if warp.waits_for_registers:
            return self._shortage_of_registers(warp)
        block = Block.host(warp.block)
        barrier = block.barriers[warp.barrier]
        expected = barrier.expected or block.live_warps * WARP_SIZE
        return f"at barrier {warp.barrier}, where {barrier.arrived} of {expected} threads are"

    def _shortage_of_registers(self, warp: Host[WarpState]) -> str:
        at_entry = self._execution.launch.entry_registers
        warps = (each for each in self._execution.residents[warp.cluster].warps if each.block == warp.block)
        held = [at_entry + each.extra_registers for each in warps if (each.index - warp.index) % REGISTER_FILES == 0]
        return (
            f"for {warp.wanted_registers} more registers a thread, but the block's pool is {len(held)} x {at_entry}, "
            f"of which its warpgroups hold {' + '.join(map(str, held))}"
        )

    def _polls_mbarrier(self, pc: int) -> bool:
        """A poll that fails ends its path's turn, so lanes that wait for an mbarrier are found just after one."""
        return Act.POLLS in self._program.instructions[pc].form.acts

    def _loop_culprit(self, pc: int) -> int:
        """A loop can be interrupted anywhere. The read that it polls says more, if it has one."""
        for end in range(pc, self._program.function_at(pc).pcs.stop):
            if heads := [target for target in self._program.instructions[end].targets if target <= pc]:
                loop = range(max(heads), end + 1)
                return next((each for each in loop if Trait.POLLS in self._tables.handlers[each].traits), loop.start)
        return pc
