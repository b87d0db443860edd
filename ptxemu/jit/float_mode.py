"""The CPU's floating-point mode. Loading any library built with -ffast-math turns on flush-to-zero for the process."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator

from ptxemu.jit import target
from ptxemu.jit.emitter import current
from ptxemu.jit.functions import draft
from ptxemu.jit.memory import load, scratch, spill, store
from ptxemu.jit.types import POINTER, U32, U64
from ptxemu.jit.values import Value, constant

_DEFAULT_MXCSR = 0x1F80


@contextlib.contextmanager
def emitting_in_default_mode() -> Iterator[None]:
    saved = _exchange(constant(_default(), U64))
    yield
    _exchange(saved)


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """For Python that converts or formats floats. It may be used as a decorator."""
    tiny, epsilon = sys.float_info.min, sys.float_info.epsilon
    keeps_subnormals, rounds_to_nearest = tiny / 2 * 2 == tiny, 1 + epsilon / 4 == 1 == 1 - epsilon / 8
    if keeps_subnormals and rounds_to_nearest:
        yield
        return
    mode = ctypes.c_uint64(_default())
    _native_exchange()(ctypes.byref(mode))
    try:
        yield
    finally:
        _native_exchange()(ctypes.byref(mode))


@functools.cache
def _native_exchange() -> Callable[[object], None]:
    function = draft(lambda mode: store(mode, _exchange(load(mode, U64))), [POINTER]).compile()
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address)


def _default() -> int:
    return _DEFAULT_MXCSR if target.is_x86() else 0


def _exchange(mode: Value) -> Value:
    """Set the control register, and return what it held. On other CPUs than these, the mode is left alone."""
    emitter = current()
    if target.is_x86():
        saved = scratch(U32.size)
        emitter.call("llvm.x86.sse.stmxcsr", "void", [("ptr", saved.ir)])
        emitter.call("llvm.x86.sse.ldmxcsr", "void", [("ptr", spill(mode.to(U32)).ir)])
        return load(saved, U32).to(U64)
    if target.is_arm():
        old = Value(emitter.call("llvm.aarch64.get.fpcr", "i64", []), U64)
        emitter.call("llvm.aarch64.set.fpcr", "void", [("i64", mode.ir)])
        return old
    return mode
