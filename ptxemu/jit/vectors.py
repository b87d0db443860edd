"""Operations across the elements of vectors."""

from collections.abc import Sequence

import numpy as np

from ptxemu.jit import target
from ptxemu.jit.memory import gather, spill
from ptxemu.jit.memory import table as constant_data
from ptxemu.jit.types import BOOL, U32, Type, unsigned
from ptxemu.jit.values import Value, call_llvm, constant, emit, vector, where


def iota(count: int, type: Type = U32) -> Value:
    """0, 1, ... count - 1"""
    return vector(range(count), type)


def concatenate(parts: Sequence[Value]) -> Value:
    """Values of one type and count, end to end."""
    type, count = parts[0].type, len(parts) * parts[0].count
    if len(parts) == 1:
        return parts[0]
    if parts[0].count == 1:
        whole = constant(0, type, count)
        for index, part in enumerate(parts):
            whole = emit(f"insertelement {whole.typed_ir}, {part.typed_ir}, i32 {index}", type, count)
        return whole
    half = (len(parts) + 1) // 2
    low, high = concatenate(parts[:half]), concatenate([*parts[half:], parts[-1]][:half])
    return emit(f"shufflevector {low.typed_ir}, {high.typed_ir}, {iota(count).typed_ir}", type, count)


def interleave(parts: Sequence[Value]) -> Value:
    """Element 0 of each part, then element 1 of each, and so on."""
    count = parts[0].count
    return concatenate(parts)[[part * count + index for index in range(count) for part in range(len(parts))]]


def to_bitmask(flags: Value) -> Value:
    """Bit i of the result is element i."""
    return flags.view(unsigned(flags.count))


def from_bitmask(bits: Value) -> Value:
    return bits.view(BOOL)


def any_of(flags: Value) -> Value:
    return flags if flags.count == 1 else to_bitmask(flags) != 0


def all_of(flags: Value) -> Value:
    return flags if flags.count == 1 else to_bitmask(flags) == -1


def reduce(operation: str, values: Value) -> Value:
    """Fold an integer vector with `add`, `and`, `or`, `xor`, `min` or `max`."""
    if values.count == 1:
        return values
    if operation in ("min", "max"):
        operation = ("s" if values.type.is_signed else "u") + operation
    return call_llvm(f"vector.reduce.{operation}.{values.type.mangled(values.count)}", [values], values.type)


def permute(table: Value, indices: Value) -> Value:
    """`table[i]` for each run-time index i, which wraps. Both counts are powers of two."""
    if table.count == 1 or indices.count == 1:
        return table[indices]
    indices = indices.to(U32)
    width = target.permute_width()
    if not width or table.type.bits != 32 or not width <= table.count <= 4 * width or indices.count < width:
        return gather(spill(table) + indices % table.count * table.type.size, table.type)
    return _permute_in_pieces(table, indices, width)


def look_up(numbers: Sequence[int], indices: Value, type: Type) -> Value:
    """`numbers[i]` for each run-time index i. Out of range, the result is arbitrary."""
    width = target.permute_width()
    padded = np.resize(np.array(numbers, type.dtype), max(1 << (len(numbers) - 1).bit_length(), width))
    indices = indices.to(U32)
    if type.bits != 32 or len(padded) > 8 * width or indices.count < width:
        return gather(constant_data(padded) + indices % len(padded) * type.size, type)
    return _permute_in_pieces(vector(padded.tolist(), type), indices, width)


def _permute_in_pieces(table: Value, indices: Value, width: int) -> Value:
    pieces = [_permute_words(table.unsigned, indices[at : at + width]) for at in range(0, indices.count, width)]
    return concatenate(pieces).view(table.type)


def _permute_words(table: Value, indices: Value) -> Value:
    half = table.count // 2
    if table.count == indices.count:
        name, operands = "avx512.permvar.si.512" if table.count == 16 else "avx2.permd", [table, indices]
    elif half == indices.count == 16:
        name, operands = "avx512.vpermi2var.d.512", [table[:half], indices, table[half:]]
    else:
        low, high = _permute_words(table[:half], indices), _permute_words(table[half:], indices)
        return where((indices & half) == 0, low, high)
    return call_llvm(f"x86.{name}", operands, U32, indices.count)
