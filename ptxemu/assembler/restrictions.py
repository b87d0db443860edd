"""Where ptxas takes less for an operand than its type would suggest. `tools/legality` finds these out."""

import enum
import functools
from collections.abc import Iterator

from ptxemu.assembler.matching import Candidate
from ptxemu.assembler.operands import Resolved, Term
from ptxemu.assembler.symbols import FunctionSymbol, VariableSymbol
from ptxemu.isa.types import TYPES
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes


class Only(enum.Flag):
    ANYTHING = 0
    INTEGER = enum.auto()  # no float and no address, even for a `.b` type
    REGISTER = enum.auto()
    WHOLE = enum.auto()  # nothing added, and no element of a vector
    WORD = enum.auto()  # a constant must fit in 32 bits
    UNSIGNED = enum.auto()  # a constant must fit in the operand's type, and not be negative
    SINGLE = enum.auto()  # a constant must be written with `0f`
    WIDE = enum.auto()  # a register must have 32 bits or more
    BIT = enum.auto()  # a constant must be 0 or 1
    DATA = enum.auto()  # no function and no special register
    SHARED = enum.auto()  # a variable must be there
    GLOBAL = enum.auto()
    VARYING = enum.auto()  # a list of packed words cannot be all constants
    UNTYPED = enum.auto()  # a 32-bit register must be declared `.b32`
    UNLESS_LISTED = enum.auto()  # the rest does not hold for the form that takes a list
    UNLESS_FLOAT = enum.auto()  # nor for the form whose type is a float


ON_VALUES = Only.WORD | Only.UNSIGNED | Only.BIT
"""Those that one integer can meet and another break."""

_VIDEO = "vadd vsub vabsdiff vmin vmax vavrg vset"
_PACKED_VIDEO = " ".join(f"{opcode}{count}" for opcode in _VIDEO.split() for count in (2, 4))
_SCALAR_VIDEO = "vadd vsub vabsdiff vmin vmax vset vshl vshr vmad"

# Opcodes, perhaps with one modifier; the names that their declarations give the operands; and what those must be.
_RESTRICTIONS = [
    ("ld st cp atom red createpolicy", "policy property", Only.INTEGER),
    ("bar elect match redux shfl vote", "members", Only.INTEGER),
    ("bar barrier", "number threads", Only.INTEGER),
    ("mbarrier", "state count size patience", Only.INTEGER),
    ("mbarrier", "phase", Only.INTEGER | Only.WORD),
    ("mbarrier.init", "count", Only.WORD),
    ("mbarrier cp", "barrier", Only.SHARED),
    ("cp.bulk tcgen05", "barrier", Only.WIDE),
    ("tcgen05", "multicast", Only.UNSIGNED),
    ("cp", "present size left right", Only.INTEGER | Only.WORD),
    ("cp", "multicast byte_mask", Only.INTEGER),
    ("cp", "map", Only.WHOLE | Only.GLOBAL),
    ("createpolicy", "size total", Only.INTEGER),
    ("bfe bfi", "position length", Only.INTEGER | Only.WORD),
    ("bmsk szext", "position width", Only.INTEGER),
    ("bfind bmsk clz dp2a dp4a getctarank match popc vset vset2 vset4", "d", Only.INTEGER),
    ("dp2a dp4a shf vset vset2 vset4", "c", Only.INTEGER),
    ("shl shr", "b", Only.INTEGER),
    ("redux", "a d", Only.INTEGER | Only.UNLESS_FLOAT),
    ("st", "size", Only.INTEGER),
    ("cvt", "rbits scale", Only.REGISTER),
    ("cvt.rna", "a", Only.SINGLE),
    ("nanosleep", "duration", Only.INTEGER),
    ("mapa", "rank", Only.INTEGER),
    ("mapa getctarank", "a", Only.DATA | Only.SHARED),
    ("cvta isspacep", "a", Only.DATA),
    ("prefetchu", "a", Only.GLOBAL),
    ("stackrestore", "a", Only.REGISTER | Only.WHOLE),
    ("tensormap", "value", Only.WORD),
    ("tex tld4 txq suld sust suq", "image", Only.REGISTER | Only.WHOLE),
    ("tex txq", "offset lod", Only.INTEGER),
    ("mma wgmma", "metadata", Only.REGISTER),
    ("mma", "a b", Only.VARYING),
    ("mma", "a_scales b_scales", Only.REGISTER),
    ("movmatrix", "a", Only.REGISTER),
    ("stmatrix", "b", Only.REGISTER),
    ("wmma", "stride", Only.INTEGER),
    ("wgmma", "a b", Only.INTEGER | Only.UNLESS_LISTED),
    ("wgmma", "scale_d", Only.BIT),
    ("tcgen05", "data disabled", Only.VARYING),
    ("tcgen05", "d a metadata a_scales b_scales", Only.UNTYPED),
    ("tcgen05", "a b description source address columns multicast", Only.INTEGER),
    ("tcgen05", "slot barrier", Only.SHARED),
    (_SCALAR_VIDEO, "d a b c", Only.WHOLE),
    (_PACKED_VIDEO, "d a b c", Only.WHOLE | Only.DATA),
]


@functools.lru_cache(maxsize=1 << 14)
def restriction(candidate: Candidate, operand: str) -> Only:
    only, opcode = Only.ANYTHING, candidate.declaration.opcode
    names = {opcode, *(f"{opcode}.{word}" for word in candidate.words)}
    for opcodes, operands, each in _RESTRICTIONS:
        if operand in operands.split() and not names.isdisjoint(opcodes.split()):
            only |= each
    return only


def breach(only: Only, operand: Resolved, bits: int) -> str | None:
    """What is wrong with an operand of so many bits, if anything. In brackets, it is the address that is restricted."""
    if isinstance(operand, Term):
        return next(_breaches(only, operand, bits), None)
    if Only.UNLESS_LISTED in only:
        return None
    if Only.VARYING in only and bits <= 32 and all(isinstance(item, Term) and item.literal for item in operand.items):
        return "expected a list of registers"
    items = operand.items[:1] if operand.shape in ("[]", "|") else operand.items
    return next(filter(None, (breach(only, item, bits) for item in items)), None)


def _breaches(only: Only, term: Term, bits: int) -> Iterator[str]:
    register, literal, symbol = term.register, term.literal, term.symbol
    is_float = isinstance(literal, nodes.Float) or (register and TYPES[register.declared].is_float)
    if Only.INTEGER in only and (is_float or symbol or term.special):
        yield "expected an integer"
    if Only.REGISTER in only and (symbol or not register):
        yield "expected a register"
    if Only.UNTYPED in only and register and register.declared in ("u32", "s32"):
        yield f"`{register.name}` is `.{register.declared}`, but ptxas wants a `.b32` register for this address"
    if Only.WHOLE in only and (term.offset or (register and "." in register.name)):
        yield "nothing can be added to this operand, and it cannot be an element of a vector"
    if Only.DATA in only and (term.special or isinstance(symbol, FunctionSymbol)):
        yield "a function or a special register cannot be used here"
    if Only.WIDE in only and register and register.type.bits < 32:
        yield f"`{register.name}` is `.{register.declared}`, which is too narrow for this address"
    if Only.SINGLE in only and isinstance(literal, nodes.Float) and literal.width != 32:
        yield "ptxas takes only a constant of 32 bits here, which is written as `0f3F800000`"
    if isinstance(literal, nodes.Integer):
        if Only.UNSIGNED in only and not 0 <= literal.value < (1 << bits):
            yield f"expected a number from 0 to {(1 << bits) - 1}, not {literal.value}"
        if Only.WORD in only and bits <= 32 and literal.value >= (1 << 32):
            yield f"{literal.value} does not fit in 32 bits"
        if Only.BIT in only and literal.value not in (0, 1):
            yield f"expected a predicate, 0 or 1, not {literal.value}"
    for wanted, space in (Only.SHARED, Space.SHARED), (Only.GLOBAL, Space.GLOBAL):
        if wanted in only and isinstance(symbol, VariableSymbol) and symbol.space is not space:
            yield f"`{symbol.name}` is in `.{symbol.space}` memory, but this must be in `.{space}`"
