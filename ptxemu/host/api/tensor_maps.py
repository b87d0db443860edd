"""Tensor maps. They are checked and encoded as the library's `TensorMap` is."""

from ptxemu.host.arguments import Address, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.status import Refusal, require
from ptxemu.launch.tensor_map import check_geometry, encode_map
from ptxemu.model import tensor_maps
from ptxemu.model.tensor_maps import ELEMENT_SIZES, MAX_RANK, SWIZZLES, MapRecord, TensorGeometry

_ELEMENT_TYPES, _INTERLEAVES, _SWIZZLE_MODES, _PROMOTIONS, _FILLS = 16, 3, 7, 4, 2
_LONGEST_STEP = 8
# The driver numbers these three in another order than PTX.
_IN_PTX = {8: "f64", 9: "bf16", 10: "f32.ftz"}


@api("cuTensorMapEncodeTiled")
def encode_tiled(
    call: Call,
    result: Address,
    type: UInt,
    rank: UInt,
    address: Address,
    dims: Out[Size],
    strides: Out[Size] | None,
    box: Out[UInt],
    steps: Out[UInt],
    modes: tuple[UInt, UInt, UInt, UInt],
) -> None:
    """Promotion into L2 is a hint."""
    _check_place(call, result)
    interleave, swizzle, _, fill = modes
    counts = _ELEMENT_TYPES, _INTERLEAVES, _SWIZZLE_MODES, _PROMOTIONS, _FILLS
    require(all(each < count for each, count in zip((type, *modes), counts, strict=True)), "there is no such mode")
    require(1 <= rank <= MAX_RANK and (strides or rank == 1), f"a tensor has 1 to {MAX_RANK} dimensions, with strides")
    require(all(1 <= step <= _LONGEST_STEP for step in steps.read(rank)), "a step between elements is 1 to 8")
    if interleave or any(step != 1 for step in steps.read(rank)[1:]):
        raise Refusal("an interleaved tensor map, or one that skips elements")
    if type >= len(ELEMENT_SIZES) or swizzle >= len(SWIZZLES):
        raise Refusal("a tensor map of packed elements, or with a swizzle of wider atoms")
    element = tensor_maps.ELEMENTS.index(_IN_PTX[type]) if type in _IN_PTX else type
    lengths = dims.read(rank), strides.read(rank - 1) if strides else [], box.read(rank)
    geometry = TensorGeometry(element, ELEMENT_SIZES[element], *lengths, SWIZZLES[swizzle], fill)
    with call.checking():
        check_geometry(geometry)
        call.memory.write(result, encode_map(geometry, address))


@api("cuTensorMapReplaceAddress")
def replace_address(call: Call, map: Address, address: Address) -> None:
    _check_place(call, map)
    require(not tensor_maps.address_rule(address).broken, f"a tensor cannot start at {address:#x}")
    record = MapRecord.ctype.from_buffer_copy(call.memory.read(map, tensor_maps.SIZE))
    record.global_address = address
    call.memory.write(map, bytes(record))


def _check_place(call: Call, map: int) -> None:
    call.context.check()
    require(map % tensor_maps.ALIGNMENT == 0, f"a tensor map lies on a multiple of {tensor_maps.ALIGNMENT} bytes")
