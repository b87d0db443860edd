"""Instructions by which the lanes of a warp exchange values."""

from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.jit import F32, S32, U32, Value, Variable, where
from ptxemu.machine.control.rendezvous import meet
from ptxemu.machine.floats.formats import canonical
from ptxemu.machine.lanes import LANE, Lanes, for_each_value, lane_set
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.state import WARP_SIZE


def _shuffle_acts(mode: str) -> Act:
    return Act.MEETS | Act.BUTTERFLY if mode == "bfly" else Act.MEETS


_SHUFFLE: dict[str, Any] = {"mode": "up down bfly idx", "acts": _shuffle_acts, "spread": Spread.SHUFFLE}
_COMBINES: dict[str, Any] = {"acts": Act.MEETS, "spread": Spread.PROBE}
_UNSYNCHRONISED_UNTIL = Since(70, 6.4)


@instruction("shfl.sync.mode.b32", "d|p:pred? = a, b, c, members", sm=30, ptx=6.0, **_SHUFFLE)
@instruction("shfl.mode.b32", "d|p:pred? = a, b, c", sm=30, ptx=3.0, removed=_UNSYNCHRONISED_UNTIL, **_SHUFFLE)
def shfl(warp: Warp, a: Lanes, b: Lanes, c: Lanes, mode: str, members: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """c's second byte cuts the warp into segments, and its first bounds the source within each."""
    meeting = meet(warp, members, a)
    distance, segment = b & 31, (c >> 8) & 31
    first = LANE & segment
    bound = first | (c & 31 & ~segment)
    sources = {"up": LANE - distance, "down": LANE + distance, "bfly": LANE ^ distance}
    source = sources[mode] if mode in sources else first | (distance & ~segment)
    in_range = source.signed >= bound.signed if mode == "up" else source <= bound
    source = where(in_range, source, LANE)
    for hook in warp.hooks:
        hook.shuffled(warp, source, meeting.members & meeting.present)
    # What a lane that takes no part would give is undefined. Here it is zero.
    offers = where(jit.from_bitmask(meeting.present), meeting.offers, 0)
    return jit.permute(offers, source), in_range


@instruction("vote.sync.mode.pred", "d = a, members:b32", mode="all any uni", sm=30, ptx=6.0, **_COMBINES)
@instruction("vote.sync.mode.b32", "d = a:pred, members", mode="ballot", sm=30, ptx=6.0, **_COMBINES)
@instruction("vote.mode.pred", "d = a", mode="all any uni", sm=12, ptx=1.2, removed=_UNSYNCHRONISED_UNTIL, **_COMBINES)
@instruction("vote.mode.b32", "d = a:pred", mode="ballot", sm=20, ptx=2.0, removed=_UNSYNCHRONISED_UNTIL, **_COMBINES)
def vote(warp: Warp, a: Lanes, mode: str, members: Lanes | None = None) -> Lanes:
    meeting = meet(warp, members, a)
    ballot = lane_set(meeting.offers) & meeting.members
    everyone, anyone = ballot == meeting.members, ballot != 0
    return {"ballot": ballot, "all": everyone, "any": anyone, "uni": everyone | ~anyone}[mode]


@instruction("match.any.sync.type", "d:b32 = a, members:b32", type="b32 b64", sm=70, ptx=6.0, **_COMBINES)
def match_any(warp: Warp, a: Lanes, members: Lanes) -> Lanes:
    meeting = meet(warp, members, a)
    return _by_key(warp, meeting.offers, U32, lambda key: lane_set(meeting.offers == key)) & meeting.members


@instruction(
    "match.all.sync.type", "d:b32|p:pred? = a, members:b32", type="b32 b64", sm=70, ptx=6.0, sink=True, **_COMBINES
)
def match_all(warp: Warp, a: Lanes, members: Lanes) -> tuple[Lanes, Lanes]:
    alike = match_any(warp, a, members)
    unanimous = alike == (members & warp.state.live)
    return where(unanimous, alike, 0), unanimous


@instruction("redux.sync.op.type", "d = a, members:b32", op="add min max", type="u32 s32", sm=80, ptx=7.0, **_COMBINES)
@instruction("redux.sync.op.b32", "d = a, members", op="and or xor", sm=80, ptx=7.0, **_COMBINES)
def redux(warp: Warp, a: Lanes, members: Lanes, op: str) -> Lanes:
    meeting = meet(warp, members, a)
    neutral = {"min": a.type.highest, "max": a.type.lowest, "and": -1}.get(op, 0)

    def fold(group: Value) -> Value:
        return jit.reduce(op, where(jit.from_bitmask(group), meeting.offers, neutral))

    return _by_key(warp, meeting.members, a.type, fold)


@instruction("redux.sync.op{.abs}{.NaN}.f32", "d = a, members:b32", op="min max", sm="100f", ptx=8.6, **_COMBINES)
def redux_floats(warp: Warp, a: Lanes, members: Lanes, op: str, abs: bool, NaN: bool) -> Lanes:
    """As integers that sort as the floats do. A NaN goes to the end that wins, or else to the one that loses."""

    def sorting(bits: Lanes) -> Lanes:
        return where(bits < 0, bits ^ S32.highest, bits)

    keys = sorting(a.signed & S32.highest if abs else a.signed)
    keys = where(jit.is_nan(a), S32.highest if NaN == (op == "max") else S32.lowest, keys)
    return canonical(sorting(redux(warp, keys, members, op)).view(F32))


@instruction("elect.sync", "d:u32|p:pred = members:b32", sm=90, ptx=8.0, acts=Act.MEETS)
def elect(warp: Warp, members: Lanes) -> tuple[Lanes, Lanes]:
    leader = jit.trailing_zeros(meet(warp, members).members)
    return leader, leader == LANE


@instruction("bar.warp.sync", "members:b32", sm=30, ptx=6.0, acts=Act.MEETS | Act.FENCES)
def warp_barrier(warp: Warp, members: Lanes) -> None:
    meet(warp, members)


@instruction("activemask.b32", "d =", sm=30, ptx=6.2, acts=Act.LOOKS)
def activemask(warp: Warp) -> Lanes:
    return warp.mask


def _by_key(warp: Warp, keys: Lanes, type: jit.Type, compute: Callable[[Value], Value]) -> Lanes:
    """Give each executing lane `compute(its key)`, which runs once for each distinct key."""
    if keys.count == 1:
        return compute(keys)
    results = Variable(jit.constant(0, type, WARP_SIZE))
    with for_each_value(keys, warp.mask) as (key, lanes):
        results.value = where(jit.from_bitmask(lanes), compute(key), results.value)
    return results.value
