"""Tensor maps. They are checked and encoded as the library's `TensorMap` is."""

from collections.abc import Sequence

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.status import Refusal, require
from ptxemu.launch.tensor_map import check_geometry, encode_map
from ptxemu.model import tensor_maps
from ptxemu.model.chips import B200
from ptxemu.model.tensor_maps import CORNER_BITS, ELEMENT_BITS, GRAIN, MAX_RANK, MapRecord, TensorGeometry

_INTERLEAVES, _PROMOTIONS, _FILLS = 3, 4, 2
# Each is a swizzle and its atom. The one that flips has none here.
_SWIZZLES = [(0, GRAIN), (32, GRAIN), (64, GRAIN), (128, GRAIN), (128, 32), None, (128, 64)]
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
    require(1 <= rank <= MAX_RANK and (strides or rank == 1), f"a tensor has 1 to {MAX_RANK} dimensions, with strides")
    lengths = dims.read(rank), strides.read(rank - 1) if strides else [], box.read(rank), steps.read(rank)
    _encode(call, result, address, _geometry(type, lengths, modes))


@api("cuTensorMapEncodeIm2col")
def encode_im2col(
    call: Call,
    result: Address,
    type: UInt,
    rank: UInt,
    address: Address,
    dims: Out[Size],
    strides: Out[Size],
    lower: Out[Int],
    upper: Out[Int],
    box: tuple[UInt, UInt],
    steps: Out[UInt],
    modes: tuple[UInt, UInt, UInt, UInt],
) -> None:
    """Promotion into L2 is a hint."""
    _check_place(call, result)
    require(rank in CORNER_BITS, "im2col needs 3 to 5 dimensions")
    geometry = _geometry(type, (dims.read(rank), strides.read(rank - 1), box, steps.read(rank)), modes)
    _encode(call, result, address, geometry._replace(corners=(lower.read(rank - 2), upper.read(rank - 2))))


def _geometry(type: int, lengths: Sequence[Sequence[int]], modes: Sequence[int]) -> TensorGeometry:
    interleave, swizzle, _, fill = modes
    counts = len(ELEMENT_BITS), _INTERLEAVES, len(_SWIZZLES), _PROMOTIONS, _FILLS
    require(all(each < count for each, count in zip((type, *modes), counts, strict=True)), "there is no such mode")
    if interleave or not (swizzling := _SWIZZLES[swizzle]):
        raise Refusal("a tensor map that is interleaved, or whose swizzle flips 8 bytes")
    element = tensor_maps.ELEMENTS.index(_IN_PTX[type]) if type in _IN_PTX else type
    dims, strides, box, steps = lengths
    return TensorGeometry(element, ELEMENT_BITS[element], dims, strides, box, steps, *swizzling, fill)


def _encode(call: Call, result: int, address: int, geometry: TensorGeometry) -> None:
    is_able = call.process.chip.architecture >= B200.architecture or not geometry.is_blackwells
    require(is_able, "packed elements and swizzle atoms need sm_100 or later")
    with call.checking():
        check_geometry(geometry)
        call.memory.write(result, encode_map(geometry, address))


@api("cuTensorMapReplaceAddress")
def replace_address(call: Call, map: Address, address: Address) -> None:
    _check_place(call, map)
    record = MapRecord.ctype.from_buffer_copy(call.memory.read(map, tensor_maps.SIZE))
    is_misplaced = any(rule.broken for rule in tensor_maps.address_rules(address, record.elemtype))
    require(not is_misplaced, f"a tensor cannot start at {address:#x}")
    record.global_address = address
    call.memory.write(map, bytes(record))


def _check_place(call: Call, map: int) -> None:
    call.context.check()
    require(map % tensor_maps.ALIGNMENT == 0, f"a tensor map lies on a multiple of {tensor_maps.ALIGNMENT} bytes")
