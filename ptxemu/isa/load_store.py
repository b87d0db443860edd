"""Loads and stores."""

from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Meaning, Since, instruction
from ptxemu.isa.movement import check_vector
from ptxemu.isa.types import BITS, BYTES, FLOATS, INTEGERS, PtxType
from ptxemu.jit import U32, U64
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, cluster_memory, partial
from ptxemu.machine.memory.windows import is_in_space
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import WEAK, Ordering, Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

SCOPES = "cta cluster gpu sys"
SHARED = "shared shared::cta shared::cluster"
EVICTIONS = "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"
_PRIORITIES = "L2::evict_normal L2::evict_first L2::evict_last"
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
    _PRIORITIES: Since(100, 8.8),
}

_DATA = {"vec": "v2 v4 v8", "type": f"{BYTES} {BITS} {INTEGERS} {FLOATS} b128"}
_HINTS = "{.eviction}{.priority}{.prefetch}{.L2::cache_hint}"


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
    priority: str | None = None,
    b_sinks: int = 0,
    mmio: bool = False,
) -> str | Since | None:
    if mmio and semantics != "relaxed":
        return Since(70, 9.3)
    if cache and eviction:
        return f"`.{cache}` and `.{eviction}` exclude each other"
    if (eviction or prefetch or L2__cache_hint) and space not in (Space.GLOBAL, Space.GENERIC):
        return "cache hints are for global memory"
    if vec == 8 and type.bits < 32:  # ptxas lets it pass, but the driver crashes on such loads and garbles such stores.
        return "`.v8` is for elements of 32 bits"
    if type.bits * vec > 128:
        if type.bits == 128 or type.bits * vec > 256:
            return "a vector is at most 128 bits wide, or 256 of 32- or 64-bit elements"
        return Since(100, 8.8) if space in (Space.GLOBAL, Space.GENERIC) else "256 bits are for global memory"
    if priority or b_sinks:
        feature = f"`.{priority}`" if priority else "a `_` among the sources"
        return f"{feature} is for accesses of 256 bits"
    if semantics == "volatile" and space is Space.LOCAL:
        return Since(ptx=9.1)
    return Since(70, 8.4) if type.bits == 128 and scope == "sys" else None


def check_mmio_scope(mmio: bool, scope: str) -> str | None:
    return "`.mmio` needs the scope `.sys`" if mmio and scope != "sys" else None


def _used_bytes(warp: Warp, a: Address, type: PtxType, count: int, sinks: int) -> int:
    """Of an access of 256 bits, which leaves out the elements that are `_`."""
    if a.space is Space.GENERIC:
        message = "an access of 256 bits needs an address in global memory, not {:#x}"
        warp.fault_if(~is_in_space(warp, a.value, Space.GLOBAL), faults.invalid_operand, message, a.value)
    element = (1 << type.size) - 1
    return sum(element << (index * type.size) for index in range(count) if not (sinks >> index) & 1)


def ordering(warp: Warp, space: Space, semantics: str | None, scope: str | None) -> Ordering:
    """An access that is not weak can see what other blocks do, and so in which order they run."""
    if semantics in (None, "weak"):
        return WEAK
    if space in (Space.GLOBAL, Space.GENERIC):
        warp.traits.add(Trait.ORDERED)
    return Ordering("relaxed", "sys") if semantics == "volatile" else Ordering(semantics, scope)


_ACCESS: dict[str, Any] = {**_DATA, "eviction": EVICTIONS, "priority": _PRIORITIES, "newer": NEWER, "check": _check}
_LOAD: dict[str, Any] = {**_ACCESS, "prefetch": PREFETCHES, "acts": Act.LOADS}
_READ_ONLY_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.NONCOHERENT}
_UNIFORM_LOAD: dict[str, Any] = {**_READ_ONLY_LOAD, "vec": "v2 v4", "check": check_vector}
_PROXY_LOAD: dict[str, Any] = {**_READ_ONLY_LOAD, "type": f"{BYTES} {BITS} {INTEGERS} {FLOATS}"}
_STRONG_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.STRONG}
_STORE: dict[str, Any] = {**_ACCESS, "acts": Act.STORES}
_VOLATILE_LOAD: dict[str, Any] = {**_LOAD, "acts": Act.LOADS | Act.STRONG | Act.VOLATILE}
_VOLATILE_STORE: dict[str, Any] = {**_STORE, "acts": Act.STORES | Act.VOLATILE}
_MMIO: dict[str, Any] = {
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
@instruction("ldu{.space}{.vec}.type", _load_operands, space="global", ptx=2.0, **_UNIFORM_LOAD)
@instruction("ld.proxy::readonly{.space}.type", "{d:type+*1} = [a]", space="global", sm=90, ptx=9.4, **_PROXY_LOAD)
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
@instruction(
    "ld.mmio.semantics.scope{.space}.type",
    "{d:type+*1} = [a]",
    semantics="relaxed acquire",
    acts=Act.LOADS | Act.STRONG,
    **_MMIO,
)
def ld(
    warp: Warp,
    a: Address,
    type: PtxType,
    vec: int = 1,
    semantics: str | None = None,
    scope: str | None = None,
    used_bytes: int = 0,
    d_sinks: int = 0,
) -> list[Lanes]:
    order = ordering(warp, a.space, semantics, scope)
    element, count = (U64, 2) if type.bits == 128 else (type.lanes, vec)
    if type.size * vec > partial.WIDEST_PIECE:
        wanted = _used_bytes(warp, a, type, vec, d_sinks)
        values = partial.load(warp, a, element, count, wanted & (used_bytes or wanted), order)
    elif used_bytes and order is WEAK:
        values = partial.load(warp, a, element, count, used_bytes)
    else:
        values = access.load(warp, a, element, count, order)
    if order is not WEAK:
        warp.poll(a.space)
    return values


@instruction(
    "st{.weak}{.space}{.cache}{.eviction}{.priority}{.L2::cache_hint}{.vec}.type",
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
    "st.semantics.scope{.space}{.eviction}{.priority}{.L2::cache_hint}{.vec}.type",
    _store_operands,
    semantics="relaxed release",
    scope=SCOPES,
    space=f"global {SHARED}",
    **_STORE,
)
@instruction(
    "st.mmio.semantics.scope{.space}.type", "[a], {b:type+*1}", semantics="relaxed release", acts=Act.STORES, **_MMIO
)
def st(
    warp: Warp,
    a: Address,
    b: list[Lanes],
    type: PtxType,
    vec: int = 1,
    semantics: str | None = None,
    scope: str | None = None,
    b_sinks: int = 0,
) -> None:
    order = ordering(warp, a.space, semantics, scope)
    if type.size * vec > partial.WIDEST_PIECE:
        partial.store(warp, a, b, _used_bytes(warp, a, type, vec, b_sinks), order)
    else:
        access.store(warp, a, b, order)
    if order is not WEAK:
        warp.signal(a.space, warp.mask != 0)


@instruction(
    "st.async{.mmio}.semantics.scope{.space}.type", "[a], b",
    semantics="release", scope="gpu sys", space="global", type=f"{BYTES} {BITS} {INTEGERS} {FLOATS}",
    check=check_mmio_scope, sm=100, ptx=8.7, acts=Act.STORES,
)  # fmt: skip
def release_later(warp: Warp, a: Address, b: Lanes, type: PtxType, semantics: str, scope: str) -> None:
    """Nothing can wait for an `st.async` to global memory, so it may as well be done at once."""
    st(warp, a, [b], type, semantics=semantics, scope=scope)


_MOST_CLEARED = 1 << 24


def _clearing(bits: int) -> Callable[[Meaning], Meaning]:
    def check(value: int, size_literal: int | None) -> str | Since | None:
        if value:
            return "the value must be 0"
        if size_literal is None:
            return Since(ptx=9.0) if bits == 32 else None
        is_valid = size_literal % 8 == 0 and size_literal <= _MOST_CLEARED
        return None if is_valid else f"the size must be a multiple of 8, up to {_MOST_CLEARED}"

    return instruction(
        "st.bulk{.weak}{.space}", f"[a], size:u{bits}, #value",
        space="shared::cta", sm=100, ptx=8.6, check=check, acts=Act.ACCESSES,
    )  # fmt: skip


@_clearing(32)
@_clearing(64)
def st_bulk(warp: Warp, a: Address, size: Lanes) -> None:
    message = f"`st.bulk` clears a multiple of 8 bytes, up to {_MOST_CLEARED}, not {{}}"
    warp.fault_if((size % 8 != 0) | (size > _MOST_CLEARED), faults.invalid_operand, message, size)
    size = size.to(U32)
    pointers = access.locate(warp, cluster_memory.in_shared(warp, a, remote=False), size, Use.STORE, alignment=8)
    with jit.for_each_bit(warp.mask) as lane:
        jit.clear(pointers[lane], size[lane])
