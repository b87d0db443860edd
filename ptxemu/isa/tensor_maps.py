"""The instructions with which a kernel edits a tensor map, and publishes it for TMA."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import BLACKWELL, Since, instruction
from ptxemu.isa.load_store import SCOPES
from ptxemu.isa.proxy_fences import check_map_size, map_release
from ptxemu.jit import U8, U32
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model import tensor_maps
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address
from ptxemu.model.tensor_maps import ATOMS, ELEMENTS, FIRST_PACKED, MAX_RANK, SWIZZLES, MapRecord


def locate_map(warp: Warp, map: Address, use: Use) -> Lanes:
    return access.locate(warp, map, tensor_maps.SIZE, use, alignment=tensor_maps.ALIGNMENT)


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
    maps, stored = locate_map(warp, map, Use.STORE), value - int(field in tensor_maps.COUNTS)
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
