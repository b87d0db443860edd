"""TMA: copies of a box of a tensor, which a tensor map describes, and the instructions that edit such a map."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ptxemu import jit
from ptxemu.isa.bulk_copy import BULK, FANOUTS, HOPPER, NEWER_BULK, check_route, with_options
from ptxemu.isa.bulk_reductions import GLOBAL_REDUCTIONS, combiner
from ptxemu.isa.clusters import COMPLETE_TX, Receiver, for_each_transfer
from ptxemu.isa.declaration import BLACKWELL, Since, instruction, unsupported
from ptxemu.isa.load_store import SCOPES, with_policy
from ptxemu.isa.proxy_fences import check_map_size, map_release
from ptxemu.isa.types import TYPES
from ptxemu.jit import NULL, U8, U32, Value, where
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.machine.asynchronous.clipping import BoxRequest, Walk, clip
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model import tensor_maps
from ptxemu.model.chips import B200, H100, RTX5090, Chip
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import Box, Transfer
from ptxemu.model.tensor_maps import ATOMS, ELEMENTS, FIRST_PACKED, MAX_RANK, SWIZZLES, MapRecord
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

_DATACENTER = Since("100f 110f", 8.6)
_WALKS = {"tile::gather4": Walk.FOUR_ROWS, "tile::scatter4": Walk.FOUR_ROWS}
_WALKS |= {"im2col": Walk.IM2COL, "im2col_no_offs": Walk.IM2COL}

for _mode in "im2col::w", "im2col::w::128":
    unsupported(f"cp.tensor.{_mode}", f"the `.{_mode}` mode of TMA", sm=100)


def _walk(mode: str | None) -> Walk:
    return _WALKS.get(mode or "", Walk.TILE)


def _check(words: tuple[str, ...], dim: str, walk: Walk, space: Space | None = None) -> str | Since | None:
    if walk is Walk.FOUR_ROWS and dim != "2d":
        return "four rows are of a `.2d` tensor"
    if walk is Walk.IM2COL and dim < "3d":
        return "im2col needs 3 to 5 dimensions"
    if isinstance(route := check_route(words), str) or walk is not Walk.FOUR_ROWS:
        return route
    return Since(100, 8.6) if space is Space.SHARED else _DATACENTER


_TENSOR: dict[str, Any] = {"dim": "1d 2d 3d 4d 5d", "check": _check, "derived": {"walk": _walk}, **HOPPER}
_LOAD_MODES, _STORE_MODES = "tile tile::gather4 im2col", "tile tile::scatter4 im2col_no_offs"


def _box(dim: str, walk: Walk) -> str:
    return f"[map:generic, {{corner:s32*{5 if walk is Walk.FOUR_ROWS else dim[0]}}}]"


def _offsets(dim: str, walk: Walk) -> str:
    return f", {{offsets:u16*{max(int(dim[0]) - 2, 1)}}}" if walk is Walk.IM2COL else ""


def _load_operands(dim: str, walk: Walk, fanout: str | None, L2__cache_hint: bool) -> str:
    return with_options(f"[destination], {_box(dim, walk)}, [barrier]{_offsets(dim, walk)}", fanout, L2__cache_hint)


def _store_operands(dim: str, walk: Walk, L2__cache_hint: bool) -> str:
    return with_policy(f"{_box(dim, walk)}, [source:shared]", L2__cache_hint)


def _locate_map(warp: Warp, map: Address, use: Use) -> Lanes:
    return access.locate(warp, map, tensor_maps.SIZE, use, alignment=tensor_maps.ALIGNMENT)


@contextmanager
def _for_each_box(
    warp: Warp, map: Address, corner: list[Lanes], offsets: Sequence[Lanes], shared: Address, request: BoxRequest
) -> Iterator[tuple[Value, MapRecord, Box]]:
    """Each lane's box may have its own size, so the lanes go one by one, with `warp.mask` narrowed to each."""
    maps, box, everyone = _locate_map(warp, map, Use.LOAD), Box(jit.scratch(Box.SIZE)), warp.mask
    with jit.for_each_bit(everyone) as lane:
        record = MapRecord(maps[lane])
        clip(warp.state, lane, record, [each[lane] for each in corner], [each[lane] for each in offsets], request, box)
        box.shared_address, warp.mask = shared.value[lane], 1 << lane
        yield lane, record, box
    warp.mask = everyone


def _packs(chip: Chip, shared: Address) -> bool:
    is_consumers = chip.architecture >= RTX5090.architecture
    return chip.architecture >= B200.architecture and not (is_consumers and shared.space is Space.CLUSTER)


def _announce(warp: Warp, record: MapRecord, box: Box, use: Use) -> None:
    for hook in warp.hooks:
        hook.box_accessed(warp, record.global_address, box, use)


def _attach(transfer: Transfer, box: Box) -> None:
    transfer.size, transfer.source_size = box.size, box.footprint
    jit.copy(transfer.box.pointer, box.pointer, Box.SIZE)


@instruction(
    f"cp.async.bulk.tensor.dim.space.global{{.mode}}.{COMPLETE_TX}{{.fanout}}{{.group}}{{.L2::cache_hint}}",
    _load_operands, space="shared::cluster shared::cta", mode=_LOAD_MODES, fanout=FANOUTS,
    group="cta_group::1 cta_group::2", newer=NEWER_BULK | {"cta_group::1 cta_group::2": _DATACENTER},
    **_TENSOR, acts=BULK,
)  # fmt: skip
def load(
    warp: Warp,
    destination: Address,
    map: Address,
    corner: list[Lanes],
    barrier: Address,
    dim: str,
    walk: Walk,
    group: str | None,
    offsets: Sequence[Lanes] = (),
    multicast: Lanes | None = None,
    chip: Chip = H100,
) -> None:
    request = BoxRequest(walk, int(dim[0]), Use.LOAD, _packs(chip, destination))
    with _for_each_box(warp, map, corner, offsets, destination, request) as (_, record, box):
        _announce(warp, record, box, Use.LOAD)
        receiver = Receiver(destination, barrier, box.footprint, boxes.SHARED_ALIGNMENT, group == "cta_group::2")
        with for_each_transfer(warp, receiver, boxes.load, multicast) as (_, transfer):
            _attach(transfer, box)


@instruction(
    "cp.async.bulk.tensor.dim.global.shared::cta{.mode}.bulk_group{.L2::cache_hint}", _store_operands,
    mode=_STORE_MODES, acts=BULK, queue=Queue.BULK_COPIES, **_TENSOR,
)  # fmt: skip
@instruction(
    "cp.reduce.async.bulk.tensor.dim.global.shared::cta.op{.mode}.bulk_group{.L2::cache_hint}", _store_operands,
    op=" ".join(GLOBAL_REDUCTIONS), mode=_STORE_MODES, **_TENSOR, acts=BULK, queue=Queue.BULK_COPIES,
)  # fmt: skip
def store(
    warp: Warp,
    map: Address,
    corner: list[Lanes],
    source: Address,
    dim: str,
    walk: Walk,
    op: str | None = None,
    chip: Chip = H100,
) -> None:
    use = Use.ATOMIC if op else Use.STORE
    request = BoxRequest(walk, int(dim[0]), use, _packs(chip, source))
    with _for_each_box(warp, map, corner, (), source, request) as (lane, record, box):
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
    "cp.async.bulk.prefetch.tensor.dim.L2.global{.mode}{.L2::cache_hint}",
    lambda dim, walk, L2__cache_hint: with_policy(_box(dim, walk) + _offsets(dim, walk), L2__cache_hint),
    mode=_LOAD_MODES, acts=Act.ASYNC, **_TENSOR,
)  # fmt: skip
def prefetch() -> None:
    """There is no cache to warm."""


# The last swizzle is of 96 bytes, for chips that ptxemu lacks.
_CHOICES = {"elemtype": len(ELEMENTS), "interleave_layout": 3, "swizzle_mode": len(SWIZZLES) + 1, "fill_mode": 2}
_CHOICES |= {"swizzle_atomicity": len(ATOMS)}


def _check_replace(field: str, value_literal: int | None, axis: int = 0) -> str | Since | None:
    if not 0 <= axis < MAX_RANK:
        return f"`.{field}` has places 0 to {MAX_RANK - 1}, not {axis}"
    if field in _CHOICES and value_literal not in range(_CHOICES[field]):
        return f"`.{field}` must be a constant from 0 to {_CHOICES[field] - 1}"
    if (field, value_literal) == ("swizzle_mode", len(SWIZZLES)):
        return Since("103a 107a", 8.8)
    if field == "elemtype" and (value_literal or 0) >= FIRST_PACKED:
        return Since(BLACKWELL, 8.7)
    return Since(BLACKWELL, 8.6) if field == "swizzle_atomicity" else None


_REPLACE = "tensormap.replace.tile.field{.space}.b1024.type"
_EDIT: dict[str, Any] = {"space": "global shared::cta", "check": _check_replace, "sm": "90a+", "ptx": 8.3}


@instruction(_REPLACE, "[map], value", field="global_address", type="b64", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], value", field=["rank", *_CHOICES], type="b32", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], #axis, value", field="global_stride", type="b64", acts=Act.ACCESSES, **_EDIT)
@instruction(_REPLACE, "[map], #axis, value", field=tensor_maps.COUNTS, type="b32", acts=Act.ACCESSES, **_EDIT)
def replace(warp: Warp, map: Address, value: Lanes, field: str, axis: int = 0) -> None:
    maps, stored = _locate_map(warp, map, Use.STORE), value - int(field in tensor_maps.COUNTS)
    if field == "rank" or field in _CHOICES:
        stored = jit.minimum(stored, U8.highest).to(U8)
    with jit.for_each_bit(warp.mask) as lane:
        jit.Array(MapRecord(maps[lane]).address_of(field), stored.type)[axis] = stored[lane]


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
