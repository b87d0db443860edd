"""The observer that writes a trace."""

from __future__ import annotations

import ctypes
import os

import numpy as np

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.engine.observer import Observer
from ptxemu.isa.tensor.tcgen05 import shared_operands
from ptxemu.isa.tensor.tcgen05.moves import move_of
from ptxemu.jit import U32, U64, Value, when
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.tensor_memory.cells import first_address
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Form
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Block, Launch, ObserverSlot
from ptxemu.model.tensor_memory import BAND_BYTES, CELL_BYTES, Patch, PatchRole, TensorWork
from ptxemu.observers import banks
from ptxemu.observers.steps import lanes_taking_part
from ptxemu.observers.trace import buffer as native
from ptxemu.observers.trace.drain import Drain
from ptxemu.observers.trace.files import TraceWriter
from ptxemu.observers.trace.items import CAPACITY, SPACES, USES, AccessItem, Buffer, Recording, Span
from ptxemu.observers.trace.records import Decoder
from ptxemu.observers.trace.request import Filter, Trace
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import host_address


class _TraceHooks(Hooks):
    slot = ObserverSlot.TRACE
    counts_traffic = True

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        native.choose_warps(Buffer(cls.native_state(launch)), block)

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        native.begin_step(
            Buffer(cls.native_state(warp.launch)), warp.state, warp.step, warp.mask, lanes_taking_part(warp)
        )

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        if access.address.space is Space.PARAM:
            return
        buffer, form = Buffer(cls.native_state(warp.launch)), warp.form
        with when(buffer.current.kept & ((access.mask & buffer.lanes) != 0)):
            item = native.new_access(buffer)
            item.space, item.use = SPACES.index(access.address.space), USES.index(access.use)
            item.mask, item.addresses = access.mask, access.address.value.to(U64)
            if Act.TRACKS in form.acts:  # The only memory that these touch is an mbarrier.
                buffer.current.mbarrier = access.pointers[jit.trailing_zeros(access.mask)]
            if banks.kind_of(form):
                _price(item, form, access)
            else:
                size = access.size
                item.width = size[jit.trailing_zeros(access.mask)].to(U32) if isinstance(size, Value) else size

    @classmethod
    def cells_accessed(cls, warp: WatchedWarp, address: Value, patches: list[Patch], use: Use) -> None:
        """Each thread's address is that of its first register's cell, and the bytes are those of all its registers."""
        move = move_of(warp.form)
        assert move
        parts, lanes, columns = zip(*(move.place(thread, 0) for thread in range(WARP_SIZE)), strict=True)
        firsts = jit.concatenate([first_address(each) for each in patches])[parts]
        addresses = firsts + ((jit.vector(lanes, U32) << 16) + jit.vector(columns, U32))
        _add_access(warp, warp.mask, Space.TENSOR, use, addresses, jit.constant(move.registers * CELL_BYTES, U32))

    @classmethod
    def tensor_work_issued(cls, warp: WatchedWarp, work: TensorWork) -> None:
        """Each operand is one access, from its start, of the bytes that it has in one block."""
        if Act.ASYNC not in warp.form.acts:
            return
        for tile in work.a, work.b:
            start = shared_operands.fields_of(tile).start
            _add_access(warp, 1 << work.lane, Space.SHARED, Use.LOAD, start, tile.rows * tile.row_bytes)
        for role in *[*PatchRole][1:], PatchRole.D:
            patch, use = work.patches[role], Use.STORE if role is PatchRole.D else Use.LOAD
            size = patch.columns * jit.count_ones(patch.bands) * BAND_BYTES
            _add_access(warp, 1 << work.lane, Space.TENSOR, use, first_address(patch), size)

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        native.end_step(Buffer(cls.native_state(warp.launch)), warp.state, warp.frame, warp.step)


def _price(item: AccessItem, form: Form, access: Access) -> None:
    item.width = width = banks.width_of(form, access)
    if shared := banks.in_shared(access):
        item.wavefronts, item.ideal_wavefronts, _ = banks.wavefronts(*shared, width, banks.lanes_may_pair(form))
    if global_ := banks.in_global(access):
        item.sectors, item.ideal_sectors = banks.sectors(*global_, width)


def _add_access(warp: WatchedWarp, lanes: Value, space: Space, use: Use, addresses: Value, size: Value) -> None:
    buffer = Buffer(_TraceHooks.native_state(warp.launch))
    with when(buffer.current.kept & ((lanes & buffer.lanes) != 0) & (size != 0)):
        item = native.new_access(buffer)
        item.space, item.use = SPACES.index(space), USES.index(use)
        item.mask, item.addresses, item.width = lanes, addresses.to(U64), size


class Tracer(Observer):
    hooks = _TraceHooks
    overwrites_a_file = True

    def __init__(self, request: Trace | str | os.PathLike[str]) -> None:
        self._request = request if isinstance(request, Trace) else Trace(request)
        if not isinstance(self._request.file, str | os.PathLike):
            raise LaunchError(f"a trace needs the name of a file, or `-`, not {self._request.file!r}", limit="trace")

    def start(self, execution: Execution) -> int:
        program, configuration = execution.program, execution.configuration
        wanted = Filter(self._request, execution)
        decoder = Decoder(program, wanted)
        self._plans, self._spans = (Recording.ctype * len(program.instructions))(), []
        for plan, instruction in zip(self._plans, program.instructions, strict=True):
            if wanted.keeps(instruction):
                spans = [Span.ctype(each.offset, each.frame_bytes) for each in decoder.results_of(instruction)]
                self._spans.append((Span.ctype * len(spans))(*spans))
                plan.kept, plan.span_count, plan.spans = True, len(spans), ctypes.addressof(self._spans[-1])
        self._blocks, items = np.array(wanted.blocks, np.uint32), np.zeros(CAPACITY, np.uint8)
        buffer = Buffer.ctype()
        buffer.plans, buffer.start = ctypes.addressof(self._plans), host_address(items)
        buffer.blocks, buffer.block_count = host_address(self._blocks), len(wanted.blocks)
        buffer.warps, buffer.lanes = wanted.warps, wanted.lanes
        buffer.remaining = min(wanted.limit or U64.highest, U64.highest)

        header = {
            "kernel": program.functions[0].name,
            "grid": configuration.grid,
            "block": configuration.block,
            "chip": configuration.chip.name,
            "slots": [slot for slot in configuration.slots if slot >= FIRST_GLOBAL_SLOT],
            **({"lanes": wanted.lanes} if wanted.lanes != ALL_LANES else {}),
        }
        writer = TraceWriter(self._request.file, header, spare=[each.written.name for each in program.sources])
        execution.attach(Drain(buffer, items.data, decoder, writer))
        return ctypes.addressof(buffer)

    def finish(self, execution: Execution) -> None:
        execution.attached(Drain).close()
