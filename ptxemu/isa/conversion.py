"""Conversion between types."""

from ptxemu.isa.declaration import instruction
from ptxemu.isa.types import INTEGERS, PtxType
from ptxemu.machine.warp import Lanes

_WHOLE = f"u8 s8 {INTEGERS}"


@instruction("cvt.dtype.atype", "d:dtype+ = a:atype+", dtype=_WHOLE, atype=_WHOLE, names=True)
@instruction("cvt.rn.dtype.atype", "d:dtype+ = a:atype+", dtype="f32 f64", atype=_WHOLE, names=True)
def cvt(a: Lanes, dtype: PtxType) -> Lanes:
    return a.to(dtype.lanes)
