"""An access that is made in pieces: one of 256 bits, or one of which only some bytes are used.

Compilers widen a load of three words to one of four, and say so with the pragma `used_bytes_mask`. The fourth may lie
past the end of its buffer, or be another thread's to write, and the program is still correct.
"""

from collections.abc import Iterator

from ptxemu import jit
from ptxemu.jit import Type
from ptxemu.machine.hooks import Access, Intent
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access, shortcuts
from ptxemu.machine.memory.rows import to_rows, write_each
from ptxemu.machine.memory.windows import translate
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import WEAK, Ordering, Use
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE

WIDEST_PIECE = 16


def load(
    warp: Warp, address: Address, type: Type, count: int, used_bytes: int, ordering: Ordering = WEAK
) -> list[Lanes]:
    """`used_bytes` has a bit for each byte. The others are not touched, and come out as zeros."""
    size, bits = type.size * count, jit.unsigned(8 * type.size)
    elements = [jit.constant(0, bits).broadcast(WARP_SIZE)] * count
    for offset, width, _ in _located(warp, Intent(address, size, Use.LOAD, ordering, warp.mask, size), used_bytes):
        piece = address.plus(offset)
        unit = jit.unsigned(8 * min(width, type.size))
        values = shortcuts.load(warp, piece, unit, width // unit.size, in_general=access.load_each_lane)
        for index, value in enumerate(values, offset // type.size):
            elements[index] = elements[index] | (value.to(bits) << (8 * (offset % type.size)))
    return [each.view(type) for each in elements]


def store(warp: Warp, address: Address, elements: list[Lanes], used_bytes: int, ordering: Ordering) -> None:
    """Whole elements are used, or not."""
    unit = elements[0].type.size
    size = unit * len(elements)
    whole = Intent(address, size, Use.STORE, ordering, warp.mask, size)
    data = to_rows(elements) + LANE * size if warp.is_observed else None
    for offset, width, pointers in _located(warp, whole, used_bytes, data):
        write_each(pointers, warp.mask, to_rows(elements[offset // unit : (offset + width) // unit]), width)


def _located(warp: Warp, whole: Intent, used_bytes: int, data: Lanes | None = None) -> list[tuple[int, int, Lanes]]:
    """Each piece's offset, width and host pointers. Those who count traffic hear of one access."""
    address, size, use, ordering, mask, alignment = whole
    assert isinstance(size, int)
    access.require_alignment(warp, address, alignment)
    located: list[tuple[int, int, Lanes]] = []
    for offset, width in _pieces(used_bytes, 0, size):
        piece = address.plus(offset)
        access.announce(warp, Intent(piece, width, use, ordering, mask, width))
        pointers = translate(warp.state, piece.space, piece.value, width, width, use, mask)
        for hook in warp.hooks:
            if not hook.counts_traffic:
                part = None if data is None else data + offset
                hook.accessed(warp, Access(piece, width, use, ordering, mask, pointers, part))
            elif not located:
                hook.accessed(warp, Access(address, size, use, ordering, mask, pointers + (-offset), data))
        located.append((offset, width, pointers))
    return located


def _pieces(used_bytes: int, offset: int, width: int) -> Iterator[tuple[int, int]]:
    """The offset and width of each run of used bytes, halved until it is one that a plain load could have."""
    every = (1 << width) - 1
    if (used := (used_bytes >> offset) & every) == every and width <= WIDEST_PIECE:
        yield offset, width
    elif used:
        yield from _pieces(used_bytes, offset, width // 2)
        yield from _pieces(used_bytes, offset + width // 2, width // 2)
