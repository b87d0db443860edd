"""Counts what a run's stamps show of the steps that its host threads took: see `stamps.claims_in`."""

from __future__ import annotations

import ctypes
import functools

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import POINTER, U32, U64, Field, Struct, Value, Variable
from ptxemu.observers.filter.stamps import claims_in
from ptxemu.observers.filter.state import STAMPS_AT_ONCE
from ptxemu.runtime.pages import host_address


class _Count(Struct):
    stamps = Field(POINTER)
    length = Field(U64)
    claims = Field(U64)


def claims_shown(stamps: NDArray[np.uint32]) -> int:
    count = _Count.ctype(host_address(stamps), stamps.size)
    _counter()(None, ctypes.addressof(count))
    return int(count.claims)


@functools.cache
def _counter() -> jit.EntryPoint:
    return jit.EntryPoint(_count, _Count)


def _count(count: _Count) -> Value:
    stamps, length, total = count.stamps, count.length, Variable(jit.constant(0, U64))
    with jit.for_range(length, step=STAMPS_AT_ONCE) as index:
        is_inside = jit.iota(STAMPS_AT_ONCE) < jit.minimum(length - index, STAMPS_AT_ONCE).to(U32)
        some = jit.load(stamps + index * U32.size, U32, STAMPS_AT_ONCE)
        total.value += claims_in(some, is_inside).to(U64)
    count.claims = total.value
    return jit.constant(0, U32)
