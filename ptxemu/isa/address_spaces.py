"""Generic addresses, in which each of the other spaces but the global one has a window."""

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import NEWER, SHARED
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory.windows import is_in_space
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.spaces import WINDOW_BASES, Space

_WINDOWS = f"global local param param::entry {SHARED}"
_NEWER_WINDOWS = {**NEWER, "const": Since(20, 3.1), "param": Since(70, 7.7), "param::entry": Since(70, 8.3)}


@instruction(
    "cvta.space.type", "d = a",
    space=_WINDOWS, type="u32 u64", names=True, sm=20, ptx=2.0, newer=_NEWER_WINDOWS, formula=Formula.ADDRESS,
)  # fmt: skip
def to_generic(a: Lanes, space: Space) -> Lanes:
    return a + WINDOW_BASES[space] if space in WINDOW_BASES else a


@instruction(
    "cvta.to.space.type", "d = a",
    space=_WINDOWS, type="u32 u64", sm=20, ptx=2.0, newer=_NEWER_WINDOWS, formula=Formula.ADDRESS,
)  # fmt: skip
def from_generic(a: Lanes, space: Space) -> Lanes:
    return a - WINDOW_BASES[space] if space in WINDOW_BASES else a


@instruction("cvta.space.type", "d = a", space="const", type="u32 u64", names=True, sm=20, ptx=3.1, acts=Act.LOOKS)
def const_to_generic(warp: Warp, a: Lanes) -> Lanes:
    """Each module has constants of its own, so their window lies somewhere else for each."""
    return a + warp.launch.const_base.to(a.type)


@instruction("cvta.to.space.type", "d = a", space="const", type="u32 u64", sm=20, ptx=3.1, acts=Act.LOOKS)
def generic_to_const(warp: Warp, a: Lanes) -> Lanes:
    return a - warp.launch.const_base.to(a.type)


@instruction(
    "isspacep.space", "p:pred = a:u64", space=f"const {_WINDOWS}", sm=20, ptx=2.0, newer=_NEWER_WINDOWS, acts=Act.LOOKS
)
def isspacep(warp: Warp, a: Lanes, space: Space) -> Lanes:
    return is_in_space(warp, a, space)
