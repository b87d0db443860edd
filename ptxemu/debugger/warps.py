"""A stopped launch's warps: where they are, what their registers hold, and what they wait for."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.debugger.triggers import Who
from ptxemu.engine.worker import Worker
from ptxemu.isa.types import PtxType
from ptxemu.jit import Host
from ptxemu.model.program import Register
from ptxemu.model.spaces import RANK_SHIFT
from ptxemu.model.state import (
    MULTIPLICATION_QUEUE_LENGTH,
    WARP_SIZE,
    Block,
    Cluster,
    Copy,
    Frame,
    Join,
    Multiplication,
    Shape,
    Transfer,
    WarpState,
)
from ptxemu.model.tensor_memory import WORK_QUEUE_LENGTH, TensorUnit, TensorWork
from ptxemu.observers.registers import RegisterTypes
from ptxemu.runtime import whereabouts
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.pages import host_bytes


class Path(NamedTuple):
    """Lanes of one warp that are in one place. `waits` says for what, unless they can run."""

    lanes: int
    pc: int
    frame: int
    waits: str | None


class WarpView:
    """One resident warp. `state` is its `WarpState`."""

    def __init__(self, execution: Execution, state: Host[WarpState]) -> None:
        self.execution, self.state = execution, state
        block = Block.host(state.block)
        self.block: Shape = tuple(block.id)
        self.who = Who(Cluster.host(state.cluster).index, block.rank, state.index)

    @property
    def shared_base(self) -> int:
        """Where its block's own shared memory starts, among the cluster's."""
        return self.who.rank << RANK_SHIFT

    def paths(self) -> list[Path]:
        """The running path comes first."""
        state, found = self.state, []
        for _, lanes, pc, frame, reason in self.execution.attached(Worker).waits.of(state):
            if reason != "running":
                found.append(Path(lanes, pc, frame, reason))
                continue
            places: dict[int, int] = {}
            for lane in lanes_in(lanes):
                own = state.pc if (state.active >> lane) & 1 else state.lane_pc[lane]
                places[own] = places.get(own, 0) | (1 << lane)
            found += [Path(together, own, frame, None) for own, together in places.items()]
        return sorted(found, key=lambda path: (not path.lanes & state.active, path.waits is not None, path.pc))

    def calls(self, lane: int | None = None) -> list[tuple[int, int]]:
        """The pc and the frame of each call that a lane is in, innermost first. By default it is the first path's."""
        state, program = self.state, self.execution.program
        if not state.live:
            raise LaunchError(f"warp {state.index} of block {self.block} has exited")
        lane = lanes_in(self.paths()[0].lanes)[0] if lane is None else lane
        is_active = (state.active >> lane) & 1
        stack = [(state.pc, state.frame) if is_active else (state.lane_pc[lane], state.lane_frame[lane])]
        while (frame := Frame.host(stack[-1][1])).caller:
            stack.append((frame.return_pc - 1, frame.caller))
        return [(pc, frame) for pc, frame in stack if not program.function_at(pc).supplied]

    def lanes_using(self, frame: int) -> int:
        lanes: int = self.state.live if frame == self.state.kernel_frame else Frame.host(frame).users
        return lanes

    def joins(self) -> list[Host[Join]]:
        """The divergence stack, innermost first."""
        return list(self.state.joins[: self.state.join_depth])[::-1]

    def in_flight(self) -> Iterator[tuple[int, str]]:
        """The asynchronous work that it has issued and that has not landed: each piece's pc, and what it is."""
        state, cluster = self.state, Cluster.host(self.state.cluster)
        for copy in (Copy.ctype * state.copy_count).from_address(state.copies):
            lane = lanes_in(copy.lanes)[0]
            size = copy.size * copy.lanes.bit_count()
            yield copy.pc, f"{size} bytes, {_group(copy.group[lane], state.copy_group[lane])}"
        for transfer in (Transfer.ctype * cluster.transfer_count).from_address(cluster.transfers):
            if transfer.issuer == ctypes.addressof(state):
                if transfer.barrier:
                    ending = f"for {whereabouts.describe_mbarrier(self.execution, state, transfer.barrier)}"
                else:
                    ending = _group(transfer.group, state.bulk_group[lanes_in(transfer.lanes)[0]])
                yield transfer.pc, f"{transfer.size} bytes, {ending}"
        yield from self._tensor_work()
        queue = state.multiplications
        for number in range(queue.landed, queue.issued):
            slot = number % MULTIPLICATION_QUEUE_LENGTH
            entry = Multiplication.host(state.multiplication_entries + slot * Multiplication.SIZE)
            yield entry.pc, f"product, {_group(entry.group, queue.committed)}"

    def _tensor_work(self) -> Iterator[tuple[int, str]]:
        state = self.state
        if not (own := Block.host(state.block).tensor_unit):
            return
        if (stores := TensorUnit.host(own).stores[state.index]).any:
            yield stores.pc, "stores, not yet waited for"
        for unit in (TensorUnit.host(block.tensor_unit) for block in self.execution.residents[state.cluster].blocks):
            for number in range(unit.landed, unit.issued):
                work = TensorWork.host(unit.work + number % WORK_QUEUE_LENGTH * TensorWork.SIZE)
                if work.issuer == ctypes.addressof(state) and work.barrier:
                    yield work.pc, f"an arrival at {whereabouts.describe_mbarrier(self.execution, state, work.barrier)}"
                elif work.issuer == ctypes.addressof(state):
                    yield work.pc, "product" if work.is_product else "copy"

    def special_registers(self) -> dict[str, NDArray[np.uint32]]:
        """Those that say which thread a lane is."""
        state, configuration = self.state, self.execution.configuration
        vectors = {"%tid": (state.tid_x[:], state.tid_y[:], state.tid_z[:]), "%ctaid": self.block}
        vectors |= {"%ntid": configuration.block, "%nctaid": configuration.grid}
        values = {
            f"{name}.{axis}": each for name, axes in vectors.items() for axis, each in zip("xyz", axes, strict=True)
        }
        values["%laneid"] = range(WARP_SIZE)
        return {name: np.full(WARP_SIZE, value, np.uint32) for name, value in values.items()}


def resident_warps(execution: Execution) -> list[WarpView]:
    """Those of the clusters that have started and not ended."""
    residents = sorted(execution.attached(Worker).residents, key=lambda each: each.cluster.index)
    return [WarpView(execution, warp) for each in residents if each.cluster.live_warps for warp in each.warps]


def running_warp(execution: Execution) -> WarpView | None:
    """The one whose turn it is."""
    if not execution.attached(Worker).residents:
        return None
    resident = execution.attached(Worker).residents[0]
    return WarpView(execution, resident.warps[resident.cluster.cursor])


def who_is(execution: Execution, block: Shape) -> Who:
    """All the warps of a block."""
    cluster = execution.plan.cluster
    corner, place = np.divmod(block, cluster)
    across, down, _ = np.floor_divide(execution.configuration.grid, cluster).tolist()
    x, y, z = corner.tolist()
    return Who(x + across * (y + down * z), int(np.ravel_multi_index(place, cluster, order="F")))


def register_bytes(frame: int, register: Register) -> bytes:
    return host_bytes(frame + register.offset, register.frame_bytes).tobytes()


def registers_named(execution: Execution, pc: int, name: str) -> list[Register]:
    """One, or the elements of a vector. The % may be left out. Where blocks reuse a name, the nearest use decides."""
    function, instructions = execution.program.function_at(pc), execution.program.instructions
    found: dict[str, Register] = {}
    for nearby in sorted(function.pcs, key=lambda each: (each > pc, abs(each - pc))):
        for register in instructions[nearby].writes + instructions[nearby].reads:
            if {name, f"%{name}"} & {register.name, register.name.partition(".")[0]}:
                found.setdefault(register.name, register)
    if not name or not found:
        known = [register.name for register in function.registers]
        raise LaunchError(f"`{function.name}` uses no register named `{name}`", hint=did_you_mean(name, known))
    return list(found.values())


def type_at(execution: Execution, types: RegisterTypes, pc: int, register: Register) -> PtxType:
    """The type that the nearest instruction above wrote it as."""
    program = execution.program
    for above in range(pc - 1, program.function_at(pc).pcs.start - 1, -1):
        if register in program.instructions[above].writes:
            return types.written_by(program.instructions[above])[register]
    return types.of(register)


def _group(number: int, committed: int) -> str:
    return "not yet committed" if number == committed else f"in group {number}"
