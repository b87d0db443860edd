"""What a load and a store mean: each lane's address is checked and translated, and then its bytes are moved.

`shortcuts.py` has quicker ways to the same result, for addresses that lie in regular patterns.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Type, Value
from ptxemu.machine.hooks import Access, Intent
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory import shortcuts
from ptxemu.machine.memory.rows import from_rows, read_each, to_rows, write_each
from ptxemu.machine.memory.staleness import Staleness, read_stale
from ptxemu.machine.memory.windows import translate
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import WEAK, Ordering, Use
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Address, Space
from ptxemu.model.state import WarpState
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults


def load(warp: Warp, address: Address, type: Type, count: int = 1, ordering: Ordering = WEAK) -> list[Lanes]:
    """`count` consecutive elements for each lane."""
    if ordering is not WEAK and Staleness in warp.hooks and address.space is not Space.LOCAL:
        return _load_perhaps_stale(warp, address, type, count, ordering)
    size = type.size * count
    if warp.is_observed:
        locate(warp, address, size, Use.LOAD, ordering=ordering)
    else:
        announce(warp, Intent(address, size, Use.LOAD, ordering, warp.mask, size))
    return shortcuts.load(warp, address, type, count, in_general=load_each_lane)


def _load_perhaps_stale(warp: Warp, address: Address, type: Type, count: int, ordering: Ordering) -> list[Lanes]:
    size = type.size * count
    pointers = translate(warp.state, address.space, address.value, size, size, Use.LOAD, warp.mask)
    shared = lane_set(((address.value.to(U64) + WINDOW_BASES.get(address.space, 0)) >> SLOT_BITS) == SHARED_SLOT)
    rows = read_each(pointers, warp.mask, size)
    stale = read_stale(warp.state, pointers, shared, warp.mask, jit.constant(size, U32), rows)
    for hook in warp.hooks:
        hook.accessed(warp, Access(address, size, Use.LOAD, ordering, warp.mask, pointers, stale=stale))
    return from_rows(rows, type, count)


def load_each_lane(state: WarpState, space: Space, at: Lanes, mask: Value, type: Type, count: int) -> list[Lanes]:
    size = type.size * count
    pointers = translate(state, space, at, size, size, Use.LOAD, mask)
    return from_rows(read_each(pointers, mask, size), type, count)


def store(warp: Warp, address: Address, elements: list[Lanes], ordering: Ordering = WEAK) -> None:
    """Where lanes store to the same address, the highest wins."""
    size = elements[0].type.size * len(elements)
    if warp.is_observed:
        locate(warp, address, size, Use.STORE, ordering=ordering, data=to_rows(elements) + LANE * size)
    else:
        announce(warp, Intent(address, size, Use.STORE, ordering, warp.mask, size))
    shortcuts.store(warp, address, elements, in_general=_store_each_lane)


def _store_each_lane(state: WarpState, space: Space, at: Lanes, mask: Value, rows: Value, size: int) -> None:
    pointers = translate(state, space, at, size, size, Use.STORE, mask)
    write_each(pointers, mask, rows, size)


def copy_locals(warp: Warp, destination: Address, source: Address, size: Value) -> None:
    """Between two ranges of local memory that the assembler has chosen."""
    if not warp.is_observed:
        announce(warp, Intent(source, size, Use.LOAD, WEAK, warp.mask, 1))
        announce(warp, Intent(destination, size, Use.STORE, WEAK, warp.mask, 1))
        shortcuts.copy_locals(warp, destination.value, source.value, size, in_general=_copy_each_lane)
        return
    sources = locate(warp, source, size, Use.LOAD, alignment=1)
    _copy_between(locate(warp, destination, size, Use.STORE, alignment=1), sources, size, warp.mask)


def _copy_each_lane(state: WarpState, destination: Lanes, source: Lanes, size: Value, mask: Value) -> None:
    sources = translate(state, Space.LOCAL, source, size, 1, Use.LOAD, mask)
    _copy_between(translate(state, Space.LOCAL, destination, size, 1, Use.STORE, mask), sources, size, mask)


def _copy_between(destinations: Lanes, sources: Lanes, size: Value, mask: Value) -> None:
    to, start = jit.Array.of(destinations), jit.Array.of(sources)
    with jit.for_each_bit(mask) as lane:
        jit.copy(to[lane], start[lane], size)


def require_alignment(warp: Warp, address: Address, alignment: int) -> None:
    """For an instruction that accesses only part of what its address names."""
    warp.fault_if(address.value % alignment != 0, faults.misaligned_whole, address.value, alignment)


def announce(warp: Warp, intent: Intent) -> None:
    """Every way to memory begins here."""
    for hook in warp.hooks:
        hook.addressing(warp, intent)


def locate(
    warp: Warp,
    address: Address,
    size: Lanes | int,
    use: Use,
    *,
    alignment: int | None = None,
    mask: Value | None = None,
    ordering: Ordering = WEAK,
    data: Lanes | None = None,
    never_local: bool = False,
) -> Lanes:
    """Check an access, announce it, and return each lane's host pointer. It is aligned to its size by default."""
    mask = warp.mask if mask is None else mask
    if alignment is None:
        assert isinstance(size, int)
        alignment = size
    if address.space in (Space.LOCAL, Space.GENERIC) and not never_local:
        warp.traits.add(Trait.FLAT_LOCALS)
    announce(warp, Intent(address, size, use, ordering, mask, alignment))
    pointers = shortcuts.locate(warp, address, size, alignment, use, mask)
    for hook in warp.hooks:
        hook.accessed(warp, Access(address, size, use, ordering, mask, pointers, data))
    return pointers
