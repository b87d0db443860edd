"""TMA: copies of a box of a tensor, which a tensor map describes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ptxemu import jit
from ptxemu.isa.bulk_copy import BULK, FANOUTS, HOPPER, NEWER_BULK, check_route, with_options
from ptxemu.isa.bulk_reductions import GLOBAL_REDUCTIONS, combiner
from ptxemu.isa.clusters import COMPLETE_TX
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.load_store import with_policy
from ptxemu.isa.tensor_maps import locate_map
from ptxemu.isa.types import TYPES
from ptxemu.jit import NULL, Value, where
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.machine.asynchronous.clipping import BoxRequest, Walk, clip
from ptxemu.machine.asynchronous.receivers import Receiver, for_each_transfer
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import B200, H100, RTX5090, Chip
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import Box, Transfer
from ptxemu.model.tensor_maps import ELEMENTS, MapRecord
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


@contextmanager
def _for_each_box(
    warp: Warp, map: Address, corner: list[Lanes], offsets: Sequence[Lanes], shared: Address, request: BoxRequest
) -> Iterator[tuple[Value, MapRecord, Box]]:
    """Each lane's box may have its own size, so the lanes go one by one, with `warp.mask` narrowed to each."""
    maps, box, everyone = locate_map(warp, map, Use.LOAD), Box(jit.scratch(Box.SIZE)), warp.mask
    with jit.for_each_bit(everyone) as lane:
        record = MapRecord(maps[lane])
        clip(warp.state, lane, record, [each[lane] for each in corner], [each[lane] for each in offsets], request, box)
        box.shared_address, warp.mask = shared.value[lane], 1 << lane
        yield lane, record, box
    warp.mask = everyone


def _packs(chip: Chip, shared: Address) -> bool:
    """Whether this route has packed elements and wide swizzle atoms."""
    if chip.architecture >= RTX5090.architecture:
        return shared.space is not Space.CLUSTER
    return chip.architecture >= B200.architecture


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
