"""Loads and stores, and the conversion of addresses between spaces."""

from typing import Any

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.types import BITS, BYTES, FLOATS, INTEGERS, PtxType
from ptxemu.jit import U64
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, partial
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.memory_model import WEAK, Ordering
from ptxemu.model.spaces import RANK_SHIFT, WINDOW_BASES, Address, Space
from ptxemu.model.traits import Trait

SCOPES = "cta cluster gpu sys"
SHARED = "shared shared::cta shared::cluster"
EVICTIONS = "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"
PREFETCHES = "L2::64B L2::128B L2::256B"

NEWER = {
    "weak relaxed acquire release acq_rel": Since(70, 6.0),
    "shared::cta": Since(30, 7.8),
    "shared::cluster cluster": Since(90, 7.8),
    "param::entry param::func": Since(0, 8.3),
    "b128": Since(70, 8.3),
    "mmio": Since(70, 8.2),
    EVICTIONS: Since(70, 7.4),
    "L2::64B L2::128B": Since(75, 7.4),
    "L2::256B L2::cache_hint": Since(80, 7.4),
}

_DATA = {"vec": "v2 v4", "type": f"{BYTES} {BITS} {INTEGERS} {FLOATS} b128"}
_HINTS = "{.eviction}{.prefetch}{.L2::cache_hint}"


def with_policy(operands: str, has_hint: bool) -> str:
    """`.L2::cache_hint` brings one more operand."""
    return f"{operands}, policy:b64" if has_hint else operands


def _load_operands(L2__cache_hint: bool = False) -> str:
    return with_policy("{d:type+*vec} = [a]", L2__cache_hint)


def _store_operands(L2__cache_hint: bool = False) -> str:
    return with_policy("[a], {b:type+*vec}", L2__cache_hint)


def _check(
    type: PtxType,
    space: Space,
    vec: int = 1,
    semantics: str | None = None,
    scope: str | None = None,
    cache: str | None = None,
    eviction: str | None = None,
    prefetch: str | None = None,
    L2__cache_hint: bool = False,
) -> str | Since | None:
    if cache and eviction:
        return f"`.{cache}` and `.{eviction}` exclude each other"
    if (eviction or prefetch or L2__cache_hint) and space not in (Space.GLOBAL, Space.GENERIC):
        return "cache hints are for global memory"
    if type.bits * vec > 128:
        return "a vector is at most 128 bits wide" if type.bits == 128 else Since(100, 8.8)
    if semantics == "volatile" and space is Space.LOCAL:
        return Since(ptx=9.1)
    return Since(70, 8.4) if type.bits == 128 and scope == "sys" else None


def ordering(warp: Warp, space: Space, semantics: str | None, scope: str | None) -> Ordering:
    """An access that is not weak can see what other blocks do, and so in which order they run."""
    if semantics in (None, "weak"):
        return WEAK
    if space in (Space.GLOBAL, Space.GENERIC):
        warp.traits.add(Trait.ORDERED)
    return Ordering("relaxed", "sys") if semantics == "volatile" else Ordering(semantics, scope)


_ACCESS: dict[str, Any] = {**_DATA, "eviction": EVICTIONS, "newer": NEWER, "check": _check}
_LOAD: dict[str, Any] = {**_ACCESS, "prefetch": PREFETCHES, "acts": Act.LOADS}
_READ_ONLY_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.NONCOHERENT}
_STRONG_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.STRONG}
_STORE: dict[str, Any] = {**_ACCESS, "acts": Act.STORES}
_VOLATILE_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.STRONG | Act.VOLATILE}
_VOLATILE_STORE: dict[str, Any] = {**_STORE, "acts": Act.STORES | Act.VOLATILE}
_MMIO: dict[str, Any] = {
    "semantics": "relaxed",
    "scope": "sys",
    "space": "global",
    "type": _DATA["type"],
    "newer": NEWER,
    "check": _check,
}


@instruction(
    f"ld{{.weak}}{{.space}}{{.cache}}{_HINTS}{{.vec}}.type",
    _load_operands,
    space=f"const global local param param::entry param::func {SHARED}",
    cache="ca cg cs lu cv",
    **_LOAD,
)
@instruction(
    f"ld.space.nc{{.cache}}{_HINTS}{{.vec}}.type",
    _load_operands,
    space="global",
    cache="ca cg cs",
    sm=32,
    ptx=3.1,
    **_READ_ONLY_LOAD,
)
@instruction("ldu{.space}{.vec}.type", _load_operands, space="global", ptx=2.0, **_READ_ONLY_LOAD)
@instruction(
    "ld.semantics{.space}{.prefetch}{.vec}.type",
    _load_operands,
    semantics="volatile",
    space=f"global local {SHARED}",
    **_VOLATILE_LOAD,
)
@instruction(
    f"ld.semantics.scope{{.space}}{_HINTS}{{.vec}}.type",
    _load_operands,
    semantics="relaxed acquire",
    scope=SCOPES,
    space=f"global {SHARED}",
    **_STRONG_LOAD,
)
@instruction("ld.mmio.semantics.scope{.space}.type", "{d:type+*1} = [a]", acts=Act.LOADS | Act.STRONG, **_MMIO)
def ld(
    warp: Warp,
    a: Address,
    type: PtxType,
    vec: int = 1,
    semantics: str | None = None,
    scope: str | None = None,
    used_bytes: int = 0,
) -> list[Lanes]:
    order = ordering(warp, a.space, semantics, scope)
    element, count = (U64, 2) if type.bits == 128 else (type.lanes, vec)
    if used_bytes and order is WEAK:
        return partial.load(warp, a, element, count, used_bytes)
    values = access.load(warp, a, element, count, order)
    if order is not WEAK:
        warp.poll(a.space)
    return values


@instruction(
    "st{.weak}{.space}{.cache}{.eviction}{.L2::cache_hint}{.vec}.type",
    _store_operands,
    space=f"global local param param::func {SHARED}",
    cache="wb cg cs wt",
    **_STORE,
)
@instruction(
    "st.semantics{.space}{.vec}.type",
    _store_operands,
    semantics="volatile",
    space=f"global local {SHARED}",
    **_VOLATILE_STORE,
)
@instruction(
    "st.semantics.scope{.space}{.eviction}{.L2::cache_hint}{.vec}.type",
    _store_operands,
    semantics="relaxed release",
    scope=SCOPES,
    space=f"global {SHARED}",
    **_STORE,
)
@instruction("st.mmio.semantics.scope{.space}.type", "[a], {b:type+*1}", acts=Act.STORES, **_MMIO)
def st(warp: Warp, a: Address, b: list[Lanes], semantics: str | None = None, scope: str | None = None) -> None:
    access.store(warp, a, b, order := ordering(warp, a.space, semantics, scope))
    if order is not WEAK:
        warp.signal(a.space, warp.mask != 0)


_WINDOWS = f"global local param param::entry {SHARED}"
_WINDOW_BYTES = {Space.CLUSTER: 1 << 32, Space.LOCAL: 1 << 24, Space.CONST: 1 << 16, Space.PARAM: 1 << 16}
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
    def inside(window: Space) -> Lanes:
        base = warp.launch.const_base if window is Space.CONST else WINDOW_BASES[window]
        return a - base < _WINDOW_BYTES[window]

    if space is Space.GLOBAL:
        # Whatever is in no window is global, null included, and the hardware keeps parameters there too.
        return ~(inside(Space.CLUSTER) | inside(Space.LOCAL) | inside(Space.CONST))
    if space is Space.SHARED:
        return ((a - WINDOW_BASES[space]) >> RANK_SHIFT) == warp.block.rank.to(U64)
    return inside(space)
