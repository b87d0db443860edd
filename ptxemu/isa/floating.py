"""Floating-point arithmetic."""

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.jit import F32, U32, where
from ptxemu.machine.warp import Lanes


def _canonical(result: Lanes) -> Lanes:
    return where(jit.is_nan(result), jit.constant(0x7FFFFFFF, U32).view(F32), result)


@instruction("add{.rn}.f32", "d = a, b")
def add(a: Lanes, b: Lanes) -> Lanes:
    return _canonical(a + b)


@instruction("sub{.rn}.f32", "d = a, b")
def sub(a: Lanes, b: Lanes) -> Lanes:
    return _canonical(a - b)


@instruction("mul{.rn}.f32", "d = a, b")
def mul(a: Lanes, b: Lanes) -> Lanes:
    return _canonical(a * b)


@instruction("div.rn.f32", "d = a, b")
def div(a: Lanes, b: Lanes) -> Lanes:
    return _canonical(a / b)


@instruction("fma.rn.f32", "d = a, b, c")
def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return _canonical(jit.fused_multiply_add(a, b, c))


@instruction("neg.f32", "d = a")
def neg(a: Lanes) -> Lanes:
    return _canonical(-a)
