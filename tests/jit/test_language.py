"""Every operation is total: where LLVM would give poison or crash, the language defines a result."""

import ctypes
import operator

import numpy as np
import pytest

from ptxemu import jit
from ptxemu.jit import F32, F64, POINTER, S8, S32, S64, U8, U16, U32, U64, Field, Struct


class Job(Struct):
    left = Field(POINTER)
    right = Field(POINTER)
    out = Field(POINTER)


def run(body, left=None, right=None, out=None, context=None):
    job = Job.ctype(*(0 if array is None else array.ctypes.data for array in (left, right, out)))
    return jit.EntryPoint(body, Job)(context, ctypes.addressof(job))


def computed(function, type, left, right=0, *, result=None):
    """The function on vectors, which must agree with the function on their elements one by one."""
    left, right = (
        np.array(each) for each in np.broadcast_arrays(np.array(left, type.dtype), np.array(right, type.dtype))
    )
    count, result = len(left), result or type
    out = np.zeros((2, count), result.dtype)

    def body(job):
        jit.store(job.out, function(jit.load(job.left, type, count), jit.load(job.right, type, count)))
        with jit.for_range(count) as index:
            element = function(jit.Array(job.left, type)[index], jit.Array(job.right, type)[index])
            jit.Array(job.out, result)[index + count] = element
        return jit.constant(0, U32)

    run(body, left, right, out)
    assert out[0].tobytes() == out[1].tobytes()
    return out[0].tolist()


@pytest.mark.parametrize("type", [S8, S64])
def test_division_never_traps(type):
    left, right = [7, -7, type.lowest, 5], [-2, 2, -1, 0]
    assert computed(operator.floordiv, type, left, right) == [-3, -3, type.lowest, -1]
    assert computed(operator.mod, type, left, right) == [1, -1, 0, -1]


@pytest.mark.parametrize("type", [S8, S64])
def test_a_shift_by_the_width_or_more_empties_the_value(type):
    amounts = [1, type.bits - 1, type.bits, -1]
    assert computed(operator.lshift, type, -3, amounts) == [-6, type.lowest, 0, 0]
    assert computed(operator.rshift, type, -3, amounts) == [-2, -1, -1, -1]
    assert computed(lambda a, b: (a.unsigned >> b).signed, type, -1, amounts) == [type.highest, 1, 0, 0]


def test_a_wide_or_constant_amount_is_not_cut_to_the_width_of_the_value():
    assert computed(lambda a, b: a.to(U8) << b, U32, 1, [1, 256, 257], result=U8) == [2, 0, 0]
    assert computed(lambda a, b: a << 32 | b >> 40, U32, [1, 2], 2**31) == [0, 0]


@pytest.mark.parametrize(("source", "type"), [(F32, S32), (F32, U64), (F64, U8), (F64, S64)])
def test_float_to_integer_saturates(source, type):
    numbers = [np.nan, np.inf, -np.inf, 1e30, float(type.highest + 1), -1e30, 2.9, -0.9]
    expected = [0, type.highest, type.lowest, type.highest, type.highest, type.lowest, 2, 0]
    assert computed(lambda a, _: a.to(type), source, numbers, result=type) == expected


def test_zero_has_all_its_zeros_counted():
    assert computed(lambda a, _: jit.leading_zeros(a) * 100 + jit.trailing_zeros(a), U32, [0, 8]) == [3232, 2803]


def test_the_high_half_of_a_64_bit_product():
    left, right = [-1, S64.lowest, S64.highest, 0x123456789ABCDEF], [-1, S64.lowest, -2, -0xFEDCBA987654321]
    assert computed(jit.multiply_high, S64, left, right) == [a * b >> 64 for a, b in zip(left, right, strict=True)]


def test_halves_widen_exactly():
    bits = np.array([0, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x8000, 0xFC00], np.uint16)
    widened = computed(lambda a, _: jit.widen_half(a), U16, bits, result=F32)
    assert np.array(widened, np.float32).tobytes() == bits.view(np.float16).astype(np.float32).tobytes()


@pytest.mark.parametrize(("type", "count"), [(U32, 32), (U32, 8), (U64, 4)])
def test_indices_wrap(type, count):
    table, indices = np.arange(100, 100 + count, dtype=type.dtype), np.arange(32, dtype=np.uint32) * 0x9E3779B1
    out = np.zeros(32, type.dtype)

    def body(job):
        elements, picks = jit.load(job.left, type, count), jit.load(job.right, U32, 32)
        jit.store(job.out, jit.permute(elements, picks))
        return elements[picks[5]].to(U32)

    assert run(body, table, indices, out) == table[indices[5] % count]
    assert np.array_equal(out, table[indices % count])


def test_a_masked_gather_does_not_follow_the_pointers_that_are_masked_off():
    def body(job):
        wanted = jit.iota(4) == 2
        return jit.reduce("add", jit.gather(jit.where(wanted, job.left, jit.NULL), U32, wanted))

    assert run(body, np.array([7], np.uint32)) == 7


@jit.callback
def note_or_raise(log, number):
    if number == 2:
        raise ZeroDivisionError
    log.append(number)


def test_an_exception_in_a_callback_unwinds_native_code():
    @jit.routine
    def report(number):
        jit.call_python(note_or_raise, number)

    def body(job):
        with jit.for_range(5) as number:
            report(number)
        return jit.constant(0, U32)

    log = []
    with pytest.raises(ZeroDivisionError):
        run(body, context=log)
    assert log == [0, 1]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [(lambda a, b: a + b, "expected u32, not u64"), (lambda a, b: a if a < 1 else b, "not known until run time")],
)
def test_mistakes_are_caught_while_emitting(mistake, words):
    with pytest.raises(TypeError, match=words):
        jit.draft(mistake, [U32, U64])
