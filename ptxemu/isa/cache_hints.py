"""Advice to the caches. There are none here, so only `discard` has an effect, and a prefetch may name anything."""

import struct

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.memory.unwritten import forget
from ptxemu.machine.memory.windows import translate
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address, Space

_LINE_BYTES = 128
_PRIMARY = "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"
_SECONDARY = "L2::evict_first L2::evict_unchanged"


@instruction("prefetch{.space}.L1|L2", "[a]", space="global local", sm=20, ptx=2.0, acts=Act.NOTHING)
@instruction(
    "prefetch{.space}.L2::evict_last|L2::evict_normal", "[a]", space="global", sm=80, ptx=7.4, acts=Act.NOTHING
)
@instruction("prefetch{.space}.tensormap", "[a]", space="const param", sm=90, ptx=8.0, acts=Act.NOTHING)
@instruction("prefetchu.L1", "[a]", sm=20, ptx=2.0, acts=Act.NOTHING)
def prefetch() -> None:
    """Nothing is read."""


@instruction("prefetch{.space}.L1::32B.valid_addr", "[a]", space="global", sm=90, ptx=9.4, acts=Act.NOTHING)
def prefetch_valid(warp: Warp, a: Address) -> None:
    """This one promises that its byte is there."""
    translate(warp.state, Space.GLOBAL, a.value, 1, 1, Use.LOAD, warp.mask)


def _check_line(size: int) -> str | None:
    return None if size == _LINE_BYTES else f"the size must be {_LINE_BYTES}"


@instruction(
    "applypriority{.space}.L2::evict_normal", "[a], #size",
    space="global", check=_check_line, sm=80, ptx=7.4, acts=Act.NOTHING,
)  # fmt: skip
def advise_on_line(warp: Warp, a: Address) -> None:
    access.require_alignment(warp, a, _LINE_BYTES)


@instruction("discard{.space}.L2", "[a], #size", space="global", check=_check_line, sm=80, ptx=7.4, acts=Act.DISCARDS)
def discard(warp: Warp, a: Address) -> None:
    """It is a write, after which the line may read as anything. Here it reads as if it had never been written."""
    lines = access.locate(warp, Address(Space.GLOBAL, a.value), _LINE_BYTES, Use.STORE)
    with jit.for_each_bit(warp.mask) as lane:
        forget(lines[lane], jit.constant(_LINE_BYTES, jit.U32))


def _check_fraction(fraction_literal: int | None = None) -> str | None:
    if fraction_literal is None or 0 < struct.unpack("f", struct.pack("I", fraction_literal))[0] <= 1:
        return None
    return "the fraction must be above 0 and at most 1"


def _check_range(size_literal: int | None, total_literal: int | None) -> str | None:
    exceeds = size_literal is not None and total_literal is not None and size_literal > total_literal
    return "the primary range is larger than the whole" if exceeds else None


@instruction(
    "createpolicy.fractional.primary{.secondary}.b64",
    "policy = fraction:f32?",
    primary=_PRIMARY, secondary=_SECONDARY, check=_check_fraction, sm=80, ptx=7.4,
)  # fmt: skip
@instruction(
    "createpolicy.range{.space}.primary{.secondary}.b64", "policy = [a], size:u32, total:u32",
    space="global", primary=_PRIMARY, secondary=_SECONDARY, check=_check_range, sm=80, ptx=7.4, acts=Act.NOTHING,
)  # fmt: skip
@instruction("createpolicy.cvt.L2.b64", "policy = property", sm=80, ptx=7.4)
def createpolicy() -> Lanes:
    """A policy is opaque, and no access here looks into it."""
    return jit.constant(0, jit.U64)
