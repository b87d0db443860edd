"""Logic, shifts and byte permutation."""

import operator

from ptxemu import jit
from ptxemu.isa.bit_fields import clamp_or_wrap
from ptxemu.isa.declaration import instruction
from ptxemu.isa.movement import pack
from ptxemu.isa.types import BITS, INTEGERS
from ptxemu.jit import S8, U8, U32, where
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula, Spread

BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


@instruction("and.type", "d = a, b", type=f"pred {BITS}", formula=Formula.MASK)
def bitwise_and(a: Lanes, b: Lanes) -> Lanes:
    return a & b


@instruction("or.type", "d = a, b", type=f"pred {BITS}", formula=Formula.LOGIC)
def bitwise_or(a: Lanes, b: Lanes) -> Lanes:
    return a | b


@instruction("xor.type", "d = a, b", type=f"pred {BITS}", formula=Formula.LOGIC)
def bitwise_xor(a: Lanes, b: Lanes) -> Lanes:
    return a ^ b


@instruction("not.type", "d = a", type=f"pred {BITS}", spread=Spread.PROBE)
def bitwise_not(a: Lanes) -> Lanes:
    return ~a


@instruction("cnot.type", "d = a", type=BITS)
def cnot(a: Lanes) -> Lanes:
    return (a == 0).to(a.type)


def _check_table(table: int) -> str | None:
    return None if 0 <= table < 256 else "the truth table is a number from 0 to 255"


@instruction("lop3.b32", "d = a, b, c, #table", check=_check_table, sm=50, ptx=4.3, formula=Formula.LOGIC)
def lop3(a: Lanes, b: Lanes, c: Lanes, table: int) -> Lanes:
    """Bit `4a + 2b + c` of the table is the result for those input bits."""
    rows = [(a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8)]
    return sum((matches for row, matches in enumerate(rows) if (table >> row) & 1), jit.constant(0, U32))


@instruction(
    "lop3.op.b32", "d|p:pred = a, b, c, #table, q:pred",
    op="and or", check=_check_table, sm=70, ptx=8.2, formula=Formula.LOGIC,
)  # fmt: skip
def lop3_and_test(a: Lanes, b: Lanes, c: Lanes, table: int, q: Lanes, op: str) -> tuple[Lanes, Lanes]:
    result = lop3(a, b, c, table)
    return result, BITWISE[op](result != 0, q)


@instruction("shl.type", "d = a, b:u32", type=BITS, spread=Spread.PROBE)
def shl(a: Lanes, b: Lanes) -> Lanes:
    return a << b


@instruction("shr.type", "d = a, b:u32", type=f"{BITS} {INTEGERS}", spread=Spread.PROBE)
def shr(a: Lanes, b: Lanes) -> Lanes:
    return a >> b


@instruction(
    "shf.direction.mode.b32", "d = low, high, c:u32",
    direction="l r", mode="clamp wrap", sm=32, ptx=3.1, spread=Spread.PROBE,
)  # fmt: skip
def funnel_shift(low: Lanes, high: Lanes, c: Lanes, direction: str, mode: str) -> Lanes:
    amount = clamp_or_wrap(c, mode)
    if direction == "l":
        return (high << amount) | (low >> (32 - amount))
    return (high << (32 - amount)) | (low >> amount)


# For each mode, the plain selector that each value of c's low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction("prmt.b32{.mode}", "d = a, b, c", mode=list(_PERMUTATIONS), sm=20, ptx=2.0, spread=Spread.PROBE)
def prmt(a: Lanes, b: Lanes, c: Lanes, mode: str | None) -> Lanes:
    """Each nibble of c picks one of the eight bytes of a and b; with its top bit set, just that byte's sign."""
    if mode:
        selectors = sum(selector << (16 * index) for index, selector in enumerate(_PERMUTATIONS[mode]))
        c = (jit.constant(selectors, jit.U64) >> ((c & 3) * 16)).to(U32)
    picked = []
    for nibble in (c >> (4 * index) for index in range(4)):
        byte = (where((nibble & 4) == 0, a, b) >> ((nibble & 3) * 8)).to(U8)
        picked.append(where((nibble & 8) == 0, byte, (byte.view(S8) >> 7).unsigned))
    return pack(picked)
