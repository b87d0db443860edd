"""PTX's types, and which registers can hold them."""

from dataclasses import dataclass

from ptxemu import jit
from ptxemu.jit import Type


@dataclass(frozen=True, eq=False)
class PtxType:
    """`kind` is b, u, s, f or pred. Floats other than f32 and f64 are held as their raw bits, 6 bits in a byte."""

    name: str
    kind: str
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def count(self) -> int:
        """How many elements it packs: 2 for f16x2."""
        return int(self.name.partition("x")[2] or 1)

    @property
    def element(self) -> "PtxType":
        return TYPES[self.name.partition("x")[0].removesuffix("p4")]  # An e2m1p4 is padded to a byte.

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.kind == "s"

    @property
    def lanes(self) -> Type:
        """The type of the `Lanes` that an instruction's function sees."""
        special = {"pred": jit.BOOL, "f32": jit.F32, "f64": jit.F64}
        return special.get(self.name) or (jit.signed if self.is_signed else jit.unsigned)(self.bits)

    def fits_in(self, register: "PtxType", *, wider: bool = False) -> bool:
        """Whether an operand of this type may be such a register. `ld`, `st` and `cvt` allow `wider` ones."""
        if "pred" in (self.kind, register.kind):
            return self.kind == register.kind
        if register.bits != self.bits and not (wider and register.bits > self.bits):
            return False
        if "b" in (self.kind, register.kind):
            return True
        return self is register if self.is_float else register.name not in ("f16", "f32", "f64") and self.count == 1

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


def bits_below(type: PtxType, room: int) -> int:
    """An e2m1 that has a byte to itself lies in its middle, where it reads as the e2m3 of the same value."""
    return 2 if (type.name, room) == ("e2m1", 8) else 0


def _types() -> dict[str, PtxType]:
    types = [PtxType(f"{kind}{bits}", kind, bits) for kind in "bus" for bits in (2, 4, 8, 16, 32, 64)]
    types += [PtxType("pred", "pred", 1), PtxType("b1", "b", 1), PtxType("b128", "b", 128)]
    types += [PtxType(f"{kind}{shape}", kind, 32) for kind in "us" for shape in ("16x2", "8x4")]
    floats = {
        4: "e2m1",
        8: "e4m3 e5m2 e2m3 e3m2 ue8m0 ue4m3 s2f6 e2m1x2",
        16: "f16 bf16 e4m3x2 e5m2x2 e2m3x2 e3m2x2 ue8m0x2 s2f6x2 e2m1x4",
        32: "f32 tf32 f16x2 bf16x2 e4m3x4 e5m2x4 e2m3x4 e3m2x4 e2m1p4x4 ue8m0x4",
        64: "f64 f32x2",
    }
    types += [PtxType(name, "f", bits) for bits, names in floats.items() for name in names.split()]
    return {type.name: type for type in types}


TYPES = _types()

# Lists of choices for a declaration's modifiers.
UNSIGNED = "u16 u32 u64"
SIGNED = "s16 s32 s64"
INTEGERS = f"{UNSIGNED} {SIGNED}"
BITS = "b16 b32 b64"
FLOATS = "f32 f64"
BYTES = "b8 u8 s8"

DECLARABLE = frozenset(f"{BYTES} {BITS} {INTEGERS} {FLOATS} f16 f16x2 b128 pred".split())
"""The types that registers and variables can have."""
