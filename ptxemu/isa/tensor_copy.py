"""TMA: copies of a box of a tensor, which a tensor map describes, and the instructions that edit such a map."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ptxemu import jit
from ptxemu.isa.bulk_copy import BULK, HOPPER, check_route, with_options
from ptxemu.isa.bulk_reductions import GLOBAL_REDUCTIONS, combiner
from ptxemu.isa.clusters import COMPLETE_TX, Receiver, for_each_transfer
from ptxemu.isa.declaration import Unsupported, instruction, unsupported
from ptxemu.isa.load_store import SCOPES, with_policy
from ptxemu.isa.proxy_fences import check_map_size, map_release
from ptxemu.isa.types import TYPES
from ptxemu.jit import NULL, U32, Value, where
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model import tensor_maps
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.spaces import Address
from ptxemu.model.state import Box, Transfer
from ptxemu.model.tensor_maps import ELEMENTS, MAX_RANK, SWIZZLES, MapRecord
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

_TENSOR: dict[str, Any] = {"dim": "1d 2d 3d 4d 5d", "check": check_route, **HOPPER}

for _mode in ("im2col", "im2col_no_offs", "im2col::w", "im2col::w::128", "tile::gather4", "tile::scatter4"):
    unsupported(f"cp.tensor.{_mode}", f"the `.{_mode}` mode of TMA")
for _group in ("cta_group::1", "cta_group::2"):
    unsupported(f"cp.tensor.{_group}", "a tensor copy with `.cta_group`")
unsupported("tensormap.swizzle_atomicity")


def _box(dim: str) -> str:
    return f"[map:generic, {{corner:s32*{dim[0]}}}]"


def _load_operands(dim: str, multicast__cluster: bool, L2__cache_hint: bool) -> str:
    return with_options(f"[destination], {_box(dim)}, [barrier]", multicast__cluster, L2__cache_hint)


def _store_operands(dim: str, L2__cache_hint: bool) -> str:
    return with_policy(f"{_box(dim)}, [source:shared]", L2__cache_hint)


def _locate_map(warp: Warp, map: Address, use: Use) -> Lanes:
    return access.locate(warp, map, tensor_maps.SIZE, use, alignment=tensor_maps.ALIGNMENT)


@contextmanager
def _for_each_box(
    warp: Warp, map: Address, corner: list[Lanes], shared: Address, use: Use
) -> Iterator[tuple[Value, MapRecord, Box]]:
    """Each lane's box may have its own size, so the lanes go one by one, with `warp.mask` narrowed to each."""
    maps, box, everyone = _locate_map(warp, map, Use.LOAD), Box(jit.scratch(Box.SIZE)), warp.mask
    with jit.for_each_bit(everyone) as lane:
        record = MapRecord(maps[lane])
        boxes.clip(warp.state, lane, record, [coordinate[lane] for coordinate in corner], use, box)
        box.shared_address, warp.mask = shared.value[lane], 1 << lane
        yield lane, record, box
    warp.mask = everyone


def _announce(warp: Warp, record: MapRecord, box: Box, use: Use) -> None:
    for hook in warp.hooks:
        hook.box_accessed(warp, record.global_address, box, use)


def _attach(transfer: Transfer, box: Box) -> None:
    transfer.size, transfer.source_size = box.size, box.footprint
    jit.copy(transfer.box.pointer, box.pointer, Box.SIZE)


@instruction(
    f"cp.async.bulk.tensor.dim.space.global{{.tile}}.{COMPLETE_TX}{{.multicast::cluster}}{{.L2::cache_hint}}",
    _load_operands, space="shared::cluster shared::cta", **_TENSOR, acts=BULK,
)  # fmt: skip
def load(
    warp: Warp,
    destination: Address,
    map: Address,
    corner: list[Lanes],
    barrier: Address,
    multicast: Lanes | None = None,
) -> None:
    with _for_each_box(warp, map, corner, destination, Use.LOAD) as (_, record, box):
        _announce(warp, record, box, Use.LOAD)
        receiver = Receiver(destination, barrier, box.footprint, boxes.SHARED_ALIGNMENT)
        with for_each_transfer(warp, receiver, boxes.load, multicast) as (_, transfer):
            _attach(transfer, box)


@instruction(
    "cp.async.bulk.tensor.dim.global.shared::cta{.tile}.bulk_group{.L2::cache_hint}", _store_operands,
    acts=BULK, queue=Queue.BULK_COPIES, **_TENSOR,
)  # fmt: skip
@instruction(
    "cp.reduce.async.bulk.tensor.dim.global.shared::cta.op{.tile}.bulk_group{.L2::cache_hint}", _store_operands,
    op=" ".join(GLOBAL_REDUCTIONS), **_TENSOR, acts=BULK, queue=Queue.BULK_COPIES,
)  # fmt: skip
def store(warp: Warp, map: Address, corner: list[Lanes], source: Address, op: str | None = None) -> None:
    use = Use.ATOMIC if op else Use.STORE
    with _for_each_box(warp, map, corner, source, use) as (lane, record, box):
        sources = access.locate(warp, source, box.footprint, Use.LOAD, alignment=boxes.SHARED_ALIGNMENT)
        combine = _combiner_for(warp, op, record.elemtype) if op else NULL
        transfer = transfers.issue(warp, warp.mask, boxes.store, box.size)
        transfer.source, transfer.combine = sources[lane], combine
        _attach(transfer, box)
        _announce(warp, record, box, use)


def _combiner_for(warp: Warp, op: str, element: Value) -> Value:
    """A reduction takes its type from the map, so which code it needs is known only as it runs."""
    warp.traits.add(Trait.ORDERED)
    types = next(types for ops, types in GLOBAL_REDUCTIONS.items() if op in ops.split())
    allowed = types.replace("b32 b64", "u32 s32 u64").split()
    combine = NULL
    for code, name in enumerate(ELEMENTS):
        if (type := name.removesuffix(".ftz").replace("tf32", "f32")) in allowed:
            combine = where(element == code, combiner(op, TYPES[type], ftz=name.endswith(".ftz")), combine)
    message = f"a tensor reduction with `.{op}` needs elements of type {', '.join(allowed)}"
    warp.fault_if(combine == NULL, faults.invalid_operand, message)
    return combine


@instruction(
    "cp.async.bulk.prefetch.tensor.dim.L2.global{.tile}{.L2::cache_hint}",
    lambda dim, L2__cache_hint: with_policy(_box(dim), L2__cache_hint), acts=Act.ASYNC, **_TENSOR,
)  # fmt: skip
def prefetch() -> None:
    """There is no cache to warm."""


_CHOICES = {"elemtype": len(ELEMENTS), "interleave_layout": 3, "swizzle_mode": len(SWIZZLES), "fill_mode": 2}
_BLACKWELL_CHOICES = {"elemtype": (13, 14, 15), "swizzle_mode": (4,)}


def _check_replace(field: str, value_literal: int | None, axis: int = 0) -> str | Unsupported | None:
    if not 0 <= axis < MAX_RANK:
        return f"`.{field}` has places 0 to {MAX_RANK - 1}, not {axis}"
    if value_literal in _BLACKWELL_CHOICES.get(field, ()):
        return Unsupported(frozenset(), f"the value {value_literal} for a tensor map's `.{field}`", sm=100)
    if field in _CHOICES and value_literal not in range(_CHOICES[field]):
        return f"`.{field}` must be a constant from 0 to {_CHOICES[field] - 1}"
    return None


_REPLACE = "tensormap.replace.tile.field{.space}.b1024.type"
_EDIT: dict[str, Any] = {"space": "global shared::cta", "check": _check_replace, "sm": "90a+", "ptx": 8.3}


@instruction(_REPLACE, "[map], value", field="global_address", type="b64", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], value", field=["rank", *_CHOICES], type="b32", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], #axis, value", field="global_stride", type="b64", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], #axis, value", field=tensor_maps.COUNTS, type="b32", acts=Act.ACCESSES, **_EDIT)
def replace(warp: Warp, map: Address, value: Lanes, field: str, axis: int = 0) -> None:
    maps, stored = _locate_map(warp, map, Use.STORE), value - int(field in tensor_maps.COUNTS)
    with jit.for_each_bit(warp.mask) as lane:
        jit.Array(MapRecord(maps[lane]).address_of(field), value.type)[axis] = stored[lane]


@instruction(
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.scope.sync.aligned",
    "[destination:global], [source:shared], #size",
    scope=SCOPES, check=check_map_size, sm=90, ptx=8.3, acts=Act.COPIES | Act.CONVERGES, fence=map_release,
)  # fmt: skip
def publish(warp: Warp, destination: Address, source: Address) -> None:
    """The warp copies one map, a word for each lane."""
    rendezvous.converge(warp)
    offsets = LANE * U32.size
    access.store(warp, destination.plus(offsets), access.load(warp, source.plus(offsets), U32))
