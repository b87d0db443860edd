"""A load of which only some bytes are used.

Compilers widen a load of three words to one of four, and say so with the pragma `used_bytes_mask`. The fourth may lie
past the end of its buffer, or be another thread's to write, and the program is still correct.
"""

from collections.abc import Iterator

from ptxemu import jit
from ptxemu.jit import Type
from ptxemu.machine.hooks import Access, Intent
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, shortcuts
from ptxemu.machine.memory.windows import translate
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import WEAK, Use
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE


def load(warp: Warp, address: Address, type: Type, count: int, used_bytes: int) -> list[Lanes]:
    """`used_bytes` has a bit for each byte. The others are not touched, and come out as zeros."""
    size, bits = type.size * count, jit.unsigned(8 * type.size)
    elements = [jit.constant(0, bits).broadcast(WARP_SIZE)] * count
    for number, (offset, width) in enumerate(_pieces(used_bytes, 0, size)):
        piece = address._replace(value=address.value + offset)
        access.announce(warp, Intent(piece, width, Use.LOAD, WEAK, warp.mask, width))
        pointers = translate(
            warp.state, piece.space, piece.value, width, width if offset else size, Use.LOAD, warp.mask
        )
        for hook in warp.hooks:
            if not hook.counts_traffic:
                hook.accessed(warp, Access(piece, width, Use.LOAD, WEAK, warp.mask, pointers))
            elif number == 0:
                hook.accessed(warp, Access(address, size, Use.LOAD, WEAK, warp.mask, pointers + (-offset)))
        unit = jit.unsigned(8 * min(width, type.size))
        values = shortcuts.load(warp, piece, unit, width // unit.size, in_general=access.load_each_lane)
        for index, value in enumerate(values, offset // type.size):
            elements[index] = elements[index] | (value.to(bits) << (8 * (offset % type.size)))
    return [each.view(type) for each in elements]


def _pieces(used_bytes: int, offset: int, width: int) -> Iterator[tuple[int, int]]:
    """The offset and width of each run of used bytes, halved until it is one that a plain load could have."""
    every = (1 << width) - 1
    if (used := (used_bytes >> offset) & every) == every:
        yield offset, width
    elif used:
        yield from _pieces(used_bytes, offset, width // 2)
        yield from _pieces(used_bytes, offset + width // 2, width // 2)
