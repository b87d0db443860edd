"""State spaces, and the layout of virtual addresses.

A generic address is a slot number above a 36-bit offset. Each allocation has a slot to itself, so an access is
checked against its own allocation with one table look-up, and no overrun is long enough to reach a neighbour.
Shared, local, const and param addresses are 32-bit offsets into a window, which has a slot too.
"""

import enum
from typing import NamedTuple

from ptxemu.jit import U32, U64, Type, Value


class Space(enum.StrEnum):
    GENERIC = "generic"
    GLOBAL = "global"
    SHARED = "shared"
    CLUSTER = "shared::cluster"
    LOCAL = "local"
    CONST = "const"
    PARAM = "param"
    TENSOR = "tensor"  # It has no generic addresses: see `tensor_memory.py`.

    @property
    def address_type(self) -> Type:
        return U64 if self in (Space.GENERIC, Space.GLOBAL) else U32


class Address(NamedTuple):
    """Each lane's address in one space."""

    space: Space
    value: Value

    def plus(self, offset: Value | int) -> "Address":
        return Address(self.space, self.value + (offset.to(self.value.type) if isinstance(offset, Value) else offset))


SLOT_BITS = 36
SLOT_COUNT = 1 << (63 - SLOT_BITS)  # No address is negative as an s64.
HALF_SLOT = 1 << (SLOT_BITS - 1)
LARGEST_ALLOCATION = (1 << SLOT_BITS) - (4 << 30)
REGION_ROWS = 1 << 20
"""A launch's table of slots has this many rows, and a slot's low bits choose its row."""
SHARED_SLOT, LOCAL_SLOT, CONST_SLOT, PARAM_SLOT, CODE_SLOT, FIRST_GLOBAL_SLOT = range(1, 7)

# A generic pointer cut to 32 bits must not pass for a shared or local address.
_DISGUISE = 0x4000_0000

WINDOW_BASES = {
    Space.SHARED: (SHARED_SLOT << SLOT_BITS) + _DISGUISE,
    Space.CLUSTER: (SHARED_SLOT << SLOT_BITS) + _DISGUISE,
    Space.LOCAL: (LOCAL_SLOT << SLOT_BITS) + _DISGUISE,
    Space.CONST: CONST_SLOT << SLOT_BITS,
    Space.PARAM: PARAM_SLOT << SLOT_BITS,
}
"""The generic address of each window's byte 0."""

RANK_SHIFT = 24
"""As on the hardware, the top byte of a shared address is the block's rank in its cluster."""

RESERVED_SHARED_BYTES = 1024
"""The start of a block's shared memory belongs to the system. Variables come after it."""

CODE_BASE = CODE_SLOT << SLOT_BITS
FUNCTION_SPACING = 16
"""A function's address is even, since C++ member pointers use the low bit."""


def function_address(index: int) -> int:
    return CODE_BASE + index * FUNCTION_SPACING


def to_generic(space: Space, address: int) -> int:
    return WINDOW_BASES.get(space, 0) + address
