"""Loads and stores through host pointers. Nothing here is checked, and nothing needs alignment but atomics."""

import hashlib
from typing import Any

from numpy.typing import NDArray

from ptxemu.jit.emitter import INVARIANT, current
from ptxemu.jit.target import has_masked_stores
from ptxemu.jit.types import BOOL, POINTER, U8, U64, Type
from ptxemu.jit.values import Value, ValueLike, as_arguments, call_llvm, coerce, constant, emit, where

NULL = constant(0, POINTER)


def load(pointer: Value, type: Type, count: int = 1, *, invariant: bool = False) -> Value:
    """`count` consecutive elements. `invariant` promises that they never change while this function runs."""
    if type is BOOL and count > 1:
        return load(pointer, U8, count, invariant=invariant) != 0
    return emit(f"load {type.ir(count)}, {pointer.typed_ir}, align 1{INVARIANT if invariant else ''}", type, count)


def store(pointer: Value, value: Value, mask: Value | None = None) -> None:
    """Write consecutive elements; with a mask, only where it is true."""
    if value.type is BOOL:
        value = value.to(U8)  # LLVM would pack flags into bits.
    if mask is None:
        current().statement(f"store {value.typed_ir}, {pointer.typed_ir}, align 1")
    else:
        assert value.count > 1
        arguments = as_arguments([value, pointer, mask])
        current().call(f"llvm.masked.store.{value.type.mangled(value.count)}.p0", "void", arguments)


def blend(pointer: Value, value: Value, mask: Value | None) -> None:
    """As `store`, for memory that no other thread uses: it may write back what the other elements hold."""
    if mask is not None:
        # Unless it is volatile, LLVM makes a masked store of this.
        load = "load" if has_masked_stores() else "load volatile"
        value = where(
            mask, value, emit(f"{load} {value.ir_type}, {pointer.typed_ir}, align 1", value.type, value.count)
        )
    store(pointer, value)


def gather(pointers: Value, type: Type, mask: Value | None = None) -> Value:
    """An element from each pointer. Where the mask is false the pointer is not followed, and the element is 0."""
    if mask is not None:
        # A masked gather becomes a branch per element on most CPUs.
        pointers = where(mask, pointers, table(bytes(type.size)))
    if (count := pointers.count) == 1:
        return load(pointers, type)
    operands = (pointers, constant(True, BOOL, count), constant(0, type, count))
    return call_llvm(f"masked.gather.{type.mangled(count)}.{POINTER.mangled(count)}", operands, type, count)


def prefetch(pointer: Value) -> None:
    """Start fetching a cache line that will be read soon. The pointer may be anything."""
    current().call("llvm.prefetch.p0", "void", [("ptr", pointer.ir), ("i32", "0"), ("i32", "3"), ("i32", "1")])


def scratch(size: int) -> Value:
    """A pointer to `size` uninitialised bytes on the native stack."""
    return Value(current().allocate(f"[{size} x i8]"), POINTER)


def spill(value: Value) -> Value:
    """A pointer to a copy of the value, for indexing it at run time."""
    pointer = scratch(value.type.size * value.count)
    store(pointer, value)
    return pointer


def table(data: bytes | NDArray[Any]) -> Value:
    """A pointer to constant data."""
    raw = data if isinstance(data, bytes) else data.tobytes()
    name = "@table" + hashlib.sha256(raw).hexdigest()[:16]
    escaped = "\\" + raw.hex("\\")
    current().declarations[name] = f'{name} = private constant [{len(raw)} x i8] c"{escaped}", align 64'
    return Value(name, POINTER)


def opaque(bits: int, type: Type) -> Value:
    """A constant that LLVM cannot see. It takes one NaN for another, and would drop code that chooses between them."""
    name, integer = f"@opaque{type.bits}_{bits:x}", f"i{type.bits}"
    current().declarations[name] = f"{name} = private externally_initialized constant {integer} u0x{bits:X}, align 8"
    return load(Value(name, POINTER), type, invariant=True)


def clear(pointer: Value, size: ValueLike, byte: int = 0) -> None:
    """Fill `size` bytes."""
    arguments = [("ptr", pointer.ir), ("i8", str(byte)), ("i64", _byte_count(size)), ("i1", "false")]
    current().call("llvm.memset.p0.i64", "void", arguments)


def copy(destination: Value, source: Value, size: ValueLike) -> None:
    """The two ranges may overlap."""
    arguments = [("ptr", destination.ir), ("ptr", source.ir), ("i64", _byte_count(size)), ("i1", "false")]
    current().call("llvm.memmove.p0.p0.i64", "void", arguments)


def compare_and_swap(pointer: Value, expected: Value, new: Value) -> Value:
    """Atomic among host threads. Returns the integer that was there."""
    text = f"cmpxchg {pointer.typed_ir}, {expected.typed_ir}, {new.typed_ir} monotonic monotonic"
    return emit(f"extractvalue {{{new.ir_type}, i1}} {current().expression(text)}, 0", new.type)


def publish(pointer: Value, value: Value) -> None:
    """A host thread that gets the integer from `load_published` also sees all that this one wrote before it."""
    current().statement(f"store atomic {value.typed_ir}, {pointer.typed_ir} release, align {value.type.size}")


def load_published(pointer: Value, type: Type) -> Value:
    return emit(f"load atomic {type.ir()}, {pointer.typed_ir} acquire, align {type.size}", type)


def fetch_and_add(pointer: Value, amount: Value) -> Value:
    """Atomic among host threads. Returns the integer that was there."""
    return emit(f"atomicrmw add {pointer.typed_ir}, {amount.typed_ir} monotonic", amount.type)


def _byte_count(size: ValueLike) -> str:
    return coerce(size.to(U64) if isinstance(size, Value) else size, U64).ir
