"""What an asynchronous reduction does to a run of bytes, and which operations go with which types."""

import functools

from ptxemu import jit
from ptxemu.isa.atomics import INTEGER_UPDATES
from ptxemu.isa.types import PtxType
from ptxemu.jit import POINTER, U32, Value, otherwise, when
from ptxemu.machine.floats.formats import format_named
from ptxemu.machine.memory.updates import float_update

SHARED_REDUCTIONS = {"add": "u32 s32 u64", "min max": "u32 s32", "inc dec": "u32", "and or xor": "b32"}
GLOBAL_REDUCTIONS = {
    "add": "u32 s32 u64 f16 bf16 f32 f64",
    "min max": "u32 s32 u64 s64 f16 bf16",
    "inc dec": "u32",
    "and or xor": "b32 b64",
}

_CHUNK = 16


def combiner(op: str, type: PtxType, *, ftz: bool = False) -> Value:
    """A pointer to native code that takes a destination, a source and a count of bytes."""
    return jit.pointer_to(_compile(op, type, ftz))


@functools.cache
def _compile(op: str, type: PtxType, ftz: bool) -> jit.Compiled:
    def combine_one(destination: Value, source: Value, count: int) -> None:
        old, new = (jit.load(pointer, type.lanes, count) for pointer in (destination, source))
        jit.store(destination, _reduce(op, type, ftz, old, new))

    def combine(destination: Value, source: Value, size: Value) -> None:
        with jit.for_range(size, step=_CHUNK) as start:
            with when(start + _CHUNK <= size):
                combine_one(destination + start, source + start, _CHUNK // type.size)
            with otherwise(), jit.for_range(size - size % type.size, start=start, step=type.size) as offset:
                combine_one(destination + offset, source + offset, 1)

    return jit.draft(combine, [POINTER, POINTER, U32]).compile()


def _reduce(op: str, type: PtxType, ftz: bool, old: Value, new: Value) -> Value:
    if not type.is_float:
        return INTEGER_UPDATES[op](old, new)
    # Unless told to flush, an f32 sum keeps subnormals, which `atom` does only in shared memory.
    in_shared = jit.constant(type.name == "f32" and not ftz, jit.BOOL)
    return float_update(op, old, new, format_named(type.name), in_shared=in_shared)
