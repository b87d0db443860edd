"""What shared memory holds besides plain data: mbarrier objects, and tiles that TMA has swizzled.

Their shadow has a word for each. That at an mbarrier is 1 more than the pc of its `mbarrier.init`. The second word of
each 128 bytes of a tile has its swizzle, under the pc of its copy.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, when, where
from ptxemu.machine.asynchronous import mbarriers
from ptxemu.machine.asynchronous.boxes import SHARED_ALIGNMENT
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES
from ptxemu.model.spaces import RANK_SHIFT, SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import Cluster, Transfer
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.runtime import lifetime_wording, product_wording
from ptxemu.observers.sanitizer.state import WarpWatch, exists, line_at, watch_of

_SWIZZLE_BITS = 8


def start_cluster(cluster: Cluster) -> None:
    watch = watch_of(cluster.warps).cluster
    with when(watch.mbarriers_end != 0), jit.for_range(cluster.block_count) as rank:
        start = cluster.blocks[rank].shared + watch.to_objects + watch.mbarriers_start
        jit.clear(start, watch.mbarriers_end - watch.mbarriers_start)
    watch.mbarriers_start, watch.mbarriers_end = U32.highest, 0


@jit.routine
def replace_mbarriers(watch: WarpWatch, lanes: Value) -> None:
    """The current access is an `mbarrier.init` or an `mbarrier.inval`, which what it stores tells apart."""
    touch, cluster, offsets = watch.common.touch, watch.cluster, _offsets(watch)
    with jit.for_each_bit(lanes) as lane:
        shadow, begins = touch.memory[lane] + cluster.to_objects, mbarriers.read(touch.data[lane]).is_valid
        old = jit.load(shadow, U32)
        # Lanes of one instruction may all initialise the same barrier.
        again = begins & (old != 0) & ((lanes & ((1 << lane) - 1) & lane_set(offsets == offsets[lane])) == 0)
        reports.once(watch, lifetime_wording.mbarrier_reinitialised, again.to(U32) << lane, old - 1)
        with when(old != 0), _for_each_transfer(watch) as transfer, when(transfer.barrier == touch.memory[lane]):
            reports.once(watch, lifetime_wording.mbarrier_in_use, 1 << lane, transfer.pc)
        jit.store(shadow, where(begins, watch.state.pc + 1, 0))
        cluster.mbarriers_start = jit.minimum(cluster.mbarriers_start, offsets[lane])
        cluster.mbarriers_end = jit.maximum(cluster.mbarriers_end, offsets[lane] + MBARRIER_BYTES)


@jit.routine
def check_end(watch: WarpWatch, lanes: Value) -> None:
    """The last lanes of a block are about to exit, and its shared memory will go to another."""
    state = watch.state
    with _for_each_transfer(watch) as transfer:
        for end in transfer.barrier, transfer.source:
            is_ours = end.view(U64) - state.block.shared.view(U64) < state.launch.shared_bytes.to(U64)
            reports.once(watch, lifetime_wording.abandoned_transfer, where(is_ours, lanes, 0), transfer.pc)


def check_data(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    """Until it is invalidated, only mbarrier operations may touch an mbarrier."""
    with when(watch.cluster.mbarriers_end != 0):
        _check_data(watch, lanes, sizes)


@jit.routine
def note_tile(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    """The current access is the destination of a tensor load."""
    with jit.for_each_bit(lanes) as lane, jit.for_range(sizes[lane], step=SHARED_ALIGNMENT) as offset:
        shadow = watch.common.touch.memory[lane] + offset + watch.cluster.to_objects
        jit.store(shadow + U32.size, (watch.state.pc << _SWIZZLE_BITS) | jit.maximum(watch.swizzle, GRAIN))


@jit.routine
def check_swizzle(watch: WarpWatch, start: Value, read: Value) -> None:
    """A `wgmma` should undo the swizzle that its tile was written with. `read` is the width of its own."""
    state = watch.state
    with when(start < state.launch.shared_bytes):
        piece = state.block.shared + (start & -SHARED_ALIGNMENT)
        note = jit.load(piece + watch.cluster.to_objects + U32.size, U32)
        pc, written = note >> _SWIZZLE_BITS, note % (1 << _SWIZZLE_BITS)
        with when((note != 0) & (written != read), unlikely=True):
            write = line_at(watch, state.block.shared + start).weak_writes.first
            with when(exists(write)), when(write.pc == pc):
                reports.once(watch, product_wording.other_swizzle, state.live, pc, written, read)


@contextmanager
def _for_each_transfer(watch: WarpWatch) -> Iterator[Transfer]:
    """Those that will report bytes to an mbarrier. They land only when awaited, so nobody has waited for these."""
    cluster = watch.state.cluster
    with jit.for_range(cluster.transfer_count) as index:
        transfer = cluster.transfers[index]
        with when((transfer.barrier != jit.NULL) & (transfer.size != 0)):
            yield transfer


def _offsets(watch: WarpWatch) -> Lanes:
    return watch.common.touch.addresses.to(U32) % (1 << RANK_SHIFT)


@jit.routine
def _check_data(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    touch, cluster, offsets = watch.common.touch, watch.cluster, _offsets(watch)
    starts = jit.maximum(offsets & -MBARRIER_BYTES, cluster.mbarriers_start)
    ends = jit.minimum(offsets + sizes, cluster.mbarriers_end)
    with jit.for_each_bit(lanes & lane_set((starts < ends) & ((touch.addresses >> SLOT_BITS) == SHARED_SLOT))) as lane:
        shared = touch.memory[lane] + -offsets[lane].to(U64)
        with jit.for_range(ends[lane], start=starts[lane], step=MBARRIER_BYTES) as offset:
            found = jit.load(shared + offset + cluster.to_objects, U32)
            guilty = (found != 0).to(U32) << lane
            reports.once(watch, lifetime_wording.mbarrier_as_data, guilty, found - 1, offset, touch.entry)
