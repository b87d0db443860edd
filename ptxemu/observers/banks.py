"""What a warp's access costs on an H100: wavefronts in shared memory, and sectors in global memory."""

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Value, Variable, where
from ptxemu.machine.hooks import Access
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Form
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE

BANKS = 32
BANK_BYTES = 4
SECTOR_BYTES = 32

KINDS = "load", "store", "atomic", "copy"
_KIND_OF_ACT = {Act.LOADS: "load", Act.STORES: "store", Act.UPDATES: "atomic"}


def kind_of(form: Form) -> str | None:
    """Which of `KINDS` an instruction's accesses are, or None if these rules do not price them.

    Bulk copies, `wgmma` and `mbarrier` take other routes to memory, and ptxas chooses the accesses of a `wmma`.
    """
    if Act.TENSOR_CORE in form.acts:
        return None
    if Act.COPIES in form.acts and form.queue is Queue.COPIES:
        return "copy"
    return next((kind for act, kind in _KIND_OF_ACT.items() if act in form.acts), None)


def is_unpriced(form: Form) -> bool:
    """Whether it does take wavefronts or sectors, by rules that are not known here."""
    moves_fragment = Act.TENSOR_CORE in form.acts and form.acts & (Act.LOADS | Act.STORES)
    uses_image = Act.ACCESSES in form.acts and any(each.name == "image" for each in form.inputs)
    return bool(moves_fragment or uses_image or Act.SAMPLES in form.acts)


def width_of(form: Form, access: Access) -> int:
    """The bytes for each lane of a priced access. `cp.async` may read fewer than it copies."""
    width = access.size if isinstance(access.size, int) else dict(form.constants)["size"]
    assert isinstance(width, int)
    return width


def in_shared(access: Access) -> tuple[Lanes, Value] | None:
    """Shared addresses and the lanes that use them, unless the access cannot be to shared memory."""
    space, at = access.address.space, access.address.value.broadcast(WARP_SIZE)
    if space is Space.GENERIC:
        return (at - WINDOW_BASES[Space.SHARED]).to(U32), access.mask & lane_set((at >> SLOT_BITS) == SHARED_SLOT)
    return (at, access.mask) if space in (Space.SHARED, Space.CLUSTER) else None


def in_global(access: Access) -> tuple[Lanes, Value] | None:
    space, at = access.address.space, access.address.value.broadcast(WARP_SIZE)
    if space is Space.GENERIC:
        return at, access.mask & lane_set((at >> SLOT_BITS) >= FIRST_GLOBAL_SLOT)
    return (at, access.mask) if space is Space.GLOBAL else None


def lanes_may_pair(form: Form) -> bool:
    """Only plain loads let two lanes with one address share a place in a phase."""
    return form.acts == Act.LOADS


@jit.routine
def wavefronts(addresses: Lanes, mask: Value, width: int, may_pair: bool) -> tuple[Value, Value, Value]:
    """The wavefronts of a shared access, how many it would take without conflicts, and the lanes in each phase.

    A warp is served in phases of consecutive lanes, as many as could fill all the banks. A phase takes one wavefront
    for each distinct word of its busiest bank.
    """
    # Wide accesses are aligned, so two that share one bank share all of theirs: count in units of the width.
    unit = max(width, BANK_BYTES)
    units_in_a_row = BANKS * BANK_BYTES // unit
    phase_lanes = jit.constant(units_in_a_row, U32)
    if may_pair and unit > BANK_BYTES:
        phase_lanes <<= (_paired(addresses, mask, 1) | _paired(addresses, mask, 2)).to(U32)
    phase, phases = LANE >> jit.trailing_zeros(phase_lanes), WARP_SIZE // units_in_a_row

    units = addresses // unit
    queue = (phase * units_in_a_row + units % units_in_a_row).to(U8)
    queues, length = jit.Array(jit.spill(queue), U8), Variable(jit.constant(0, U8, WARP_SIZE))
    with jit.for_each_bit(_first_to_use(units * phases + phase, mask)) as lane:
        length.value += (queue == queues[lane]).to(U8)
    longest = jit.concatenate([jit.reduce("max", where(phase == each, length.value, 0)) for each in range(phases)])
    return jit.reduce("add", longest).to(U32), jit.reduce("add", (longest != 0).to(U32)), phase_lanes


@jit.routine
def sectors(addresses: Lanes, mask: Value, width: int) -> tuple[Value, Value]:
    """The distinct sectors that a global access touches, and how many its bytes would fill if they were adjacent."""
    distinct_bytes = jit.count_ones(_first_to_use(addresses, mask)) * width
    touched = jit.count_ones(_first_to_use(addresses.to(U64) // SECTOR_BYTES, mask))
    return touched, (distinct_bytes + SECTOR_BYTES - 1) // SECTOR_BYTES


def _paired(addresses: Lanes, mask: Value, distance: int) -> Value:
    """Whether every lane i has the address of lane i xor `distance`, where both take part."""
    partners = [lane ^ distance for lane in range(WARP_SIZE)]
    return (mask & lane_set(jit.from_bitmask(mask)[partners] & (addresses != addresses[partners]))) == 0


def _first_to_use(keys: Lanes, mask: Value) -> Value:
    """The lanes of `mask` whose key no lower one has."""
    each, repeats = jit.Array(jit.spill(keys), keys.type), Variable(jit.constant(0, U32))
    with jit.for_each_bit(mask) as lane:
        repeats.value |= lane_set(keys == each[lane]) & (-2 << lane)
    return mask & ~repeats.value
