"""Special registers: where a thread is, how large its launch is, and what time it is."""

from collections.abc import Callable
from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.declaration import Since
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import U32, U64, Value
from ptxemu.machine.lanes import LANE_BIT, Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.spaces import RANK_SHIFT, RESERVED_SHARED_BYTES

Reader = Callable[[Warp], Lanes]


class SpecialRegister(NamedTuple):
    """Old PTX reads some of them into `narrower` registers."""

    read: Reader
    type: PtxType
    since: Since
    narrower: bool = False


SPECIAL_REGISTERS: dict[str, SpecialRegister] = {}

_ALWAYS, _FERMI, _CLUSTERS = Since(), Since(20, 2.0), Since(90, 7.8)

# Time is counted, not measured: each reading is this much later than the warp's last.
_TICKS_PER_READING = 1024


def _declare(name: str, read: Reader, since: Since = _ALWAYS, type: str = "u32", *, narrower: bool = False) -> None:
    SPECIAL_REGISTERS[name] = SpecialRegister(read, TYPES[type], since, narrower)


def _declare_vector(name: str, read: Callable[[Warp, int], Lanes], since: Since = _ALWAYS) -> None:
    def component(axis: int) -> Reader:
        return lambda warp: read(warp, axis)

    for axis, selector in enumerate("xyzw"):
        _declare(f"{name}.{selector}", component(axis) if axis < 3 else _always(0), since, narrower=since is _ALWAYS)


def _always(number: int) -> Reader:
    return lambda warp: jit.constant(number, U32)


def _read_clock(warp: Warp) -> Value:
    warp.state.clock += _TICKS_PER_READING
    return warp.state.clock


def _multiprocessor(warp: Warp) -> Value:
    block = warp.cluster.index * warp.cluster.block_count.to(U64) + warp.block.rank.to(U64)
    return block.to(U32) % warp.launch.multiprocessors


_declare_vector("%tid", lambda warp, axis: warp.thread_index(axis))
_declare_vector("%ntid", lambda warp, axis: warp.block_size(axis))
_declare_vector("%ctaid", lambda warp, axis: warp.block.id[axis])
_declare_vector("%nctaid", lambda warp, axis: warp.launch.grid_shape[axis])
_declare("%laneid", lambda warp: warp.lane, Since(ptx=1.3))
_declare("%warpid", lambda warp: warp.state.index, Since(ptx=1.3))
_declare("%nwarpid", lambda warp: warp.launch.warps_per_multiprocessor, _FERMI)
_declare("%smid", _multiprocessor, Since(ptx=1.3))
_declare("%nsmid", lambda warp: warp.launch.multiprocessors, _FERMI)
_declare("%gridid", _always(1), type="u64", narrower=True)

_declare("%lanemask_eq", lambda warp: LANE_BIT, _FERMI)
_declare("%lanemask_lt", lambda warp: LANE_BIT - 1, _FERMI)
_declare("%lanemask_le", lambda warp: LANE_BIT | (LANE_BIT - 1), _FERMI)
_declare("%lanemask_ge", lambda warp: -LANE_BIT, _FERMI)
_declare("%lanemask_gt", lambda warp: -LANE_BIT ^ LANE_BIT, _FERMI)

_declare_vector("%clusterid", lambda warp, axis: warp.block.id[axis] // warp.launch.cluster_shape[axis], _CLUSTERS)
_declare_vector(
    "%nclusterid", lambda warp, axis: warp.launch.grid_shape[axis] // warp.launch.cluster_shape[axis], _CLUSTERS
)
_declare_vector("%cluster_ctaid", lambda warp, axis: warp.block.place[axis], _CLUSTERS)
_declare_vector("%cluster_nctaid", lambda warp, axis: warp.launch.cluster_shape[axis], _CLUSTERS)
_declare("%cluster_ctarank", lambda warp: warp.block.rank, _CLUSTERS)
_declare("%cluster_nctarank", lambda warp: warp.cluster.block_count, _CLUSTERS)
_declare("%is_explicit_cluster", lambda warp: warp.launch.explicit_cluster, _CLUSTERS, "pred")

_declare("%clock", _read_clock)
_declare("%clock_hi", lambda warp: warp.state.clock >> 32, Since(20, 5.0))
_declare("%clock64", _read_clock, _FERMI, "u64")
_declare("%globaltimer", _read_clock, Since(30, 3.1), "u64")
_declare("%globaltimer_lo", _read_clock, Since(30, 3.1))
_declare("%globaltimer_hi", lambda warp: warp.state.clock >> 32, Since(30, 3.1))

_declare("%dynamic_smem_size", lambda warp: warp.launch.dynamic_shared_bytes, Since(20, 4.1))
_declare(
    "%total_smem_size", lambda warp: jit.round_up(warp.launch.shared_bytes - RESERVED_SHARED_BYTES, 128), Since(20, 4.1)
)
_declare("%aggr_smem_size", lambda warp: warp.launch.shared_bytes, Since(90, 8.1))
for _suffix, _offset in {"begin": 0, "0": 0, "1": 0, "end": 288, "cap": RESERVED_SHARED_BYTES}.items():
    _declare(f"%reserved_smem_offset_{_suffix}", _always(_offset), Since(80, 7.6), "b32")
_declare("%current_graph_exec", _always(0), Since(50, 8.0), "u64")

for _number in range(32):
    _declare(f"%envreg{_number}", _always(0), Since(ptx=2.1), "b32")
# The driver passes the workspace of `grid.sync()` in these two.
_declare("%envreg1", lambda warp: warp.launch.grid_workspace >> 32, Since(ptx=2.1), "b32")
_declare("%envreg2", lambda warp: warp.launch.grid_workspace, Since(ptx=2.1), "b32")

UNSUPPORTED_SPECIAL_REGISTERS = frozenset(f"%pm{number}{width}" for number in range(8) for width in ("", "_64"))
"""The performance counters, as ptxemu does not model what they count, and the memory of `.minperctamemory`."""
UNSUPPORTED_SPECIAL_REGISTERS |= {"%perctamemoryoffset", "%perctamemorysize"}


# The assembler adds these to the offsets of variables.


def shared_base(warp: Warp) -> Lanes:
    return warp.block_rank << RANK_SHIFT


def frame_base(warp: Warp) -> Lanes:
    return warp.locals_base


def stack_top(warp: Warp) -> Lanes:
    return warp.stack_top
