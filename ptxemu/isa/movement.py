"""Moves between registers."""

import functools

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.isa.types import BITS, FLOATS, INTEGERS, PtxType
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula

_move = functools.partial(instruction, formula=Formula.MOVE)


def check_vector(type: PtxType, vec: int) -> str | None:
    return "a vector is at most 128 bits wide" if type.bits * vec > 128 else None


@_move("mov.type", "d = a", type=f"pred {BITS} {INTEGERS} {FLOATS}", names=True)
@_move("mov.b128", "d = a", sm=70, ptx=8.3)
@_move("mov.b128", "d = {a:b64*2}", sm=70, ptx=8.3)
@_move("mov.b128", "{d:b64*2} = a", sm=70, ptx=8.3)
@_move(
    "mov.vec.type", "{d*vec} = {a*vec}", vec="v2 v4", type=f"{BITS} {INTEGERS} {FLOATS}", names=True, check=check_vector
)
def mov(a: Lanes | list[Lanes]) -> Lanes | list[Lanes]:
    return a


@_move("mov.b16", "d = {parts:b8*2}")
@_move("mov.b32", "d = {parts:b8*4}")
@_move("mov.b32", "d = {parts:b16*2}", names=True)
@_move("mov.b64", "d = {parts:b16*4}", names=True)
@_move("mov.b64", "d = {parts:b32*2}", names=True)
def pack(parts: list[Lanes]) -> Lanes:
    """The first part is the low end."""
    width = parts[0].type.bits
    whole = jit.constant(0, jit.unsigned(width * len(parts)))
    for index, part in enumerate(parts):
        whole |= part.unsigned.to(whole.type) << (index * width)
    return whole


def unpack(whole: Lanes, count: int) -> list[Lanes]:
    width = whole.type.bits // count
    return [(whole.unsigned >> (index * width)).to(jit.unsigned(width)) for index in range(count)]


@_move("mov.type", lambda type: f"{{d:b{type.bits // 2}*2}} = a", type=BITS, names=True)
def unpack_halves(a: Lanes) -> list[Lanes]:
    return unpack(a, 2)


@_move("mov.type", lambda type: f"{{d:b{type.bits // 4}*4}} = a", type="b32 b64")
def unpack_quarters(a: Lanes) -> list[Lanes]:
    return unpack(a, 4)


@_move("mov.b128", "d = {parts:b32*4}", sm=70, ptx=8.3)
def pack_b128(parts: list[Lanes]) -> list[Lanes]:
    return [pack(parts[:2]), pack(parts[2:])]


@_move("mov.b128", "{d:b32*4} = a", sm=70, ptx=8.3)
def unpack_b128(a: list[Lanes]) -> list[Lanes]:
    return [*unpack(a[0], 2), *unpack(a[1], 2)]
