import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.integers import read_as, values, width
from tests.kernels import fault_of, kernel, kernel_text, per_thread, refusal_of


def private_cells(name, space, old, operand, count=1):
    """One thread applies `atom` to each row of `old`. Returns what it fetched, and what it left."""
    size = old.itemsize * count
    names = ", ".join(f"v{index}" for index in range(count))
    vector, registers = (f".v{count}", f"{{{names}}}") if count > 1 else ("", names)
    word = {2: "b16", 4: "b32", 8: "b64", 16: "b128"}[size]
    packed = f"mov.{word} {registers}, w;", f"mov.{word} w, {registers};"
    home = "mov.u64 %d2, %d0;" if space == "global" else f"cvta.shared.u64 %d2, s; mad.wide.u32 %d2, %t, {size}, %d2;"
    cells, fetched = old.copy(), operand.copy()
    kernel(
        f"""
        .shared .align 16 .b8 s[4096]; .reg .b{8 * old.itemsize} {names}; .reg .{word} w;
        mad.wide.u32 %d0, %t, {size}, %cells; mad.wide.u32 %d1, %t, {size}, %values; {home}
        ld.{word} w, [%d0]; st.{word} [%d2], w; ld.{word} w, [%d1]; {packed[0]}
        atom.{name}{vector} {registers}, [%d2], {registers};
        {packed[1]} st.{word} [%d1], w; ld.{word} w, [%d2]; st.{word} [%d0], w;
        """,
        "cells values",
    )(1, old.size // count, [cells, fetched])
    assert fetched.tobytes() == old.tobytes()
    return cells


@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("add.u64", operator.add),
        ("min.s32", min),
        ("max.u64", max),
        ("xor.b32", operator.xor),
        ("exch.b32", lambda old, b: b),
        ("inc.u32", lambda old, b: 0 if old >= b else old + 1),
        ("dec.u32", lambda old, b: old - 1 if 0 < old <= b else b),
    ],
)
def test_lanes_take_turns_lowest_first(name, update):
    type = name[-3:]
    dtype = f"{'i' if type[0] == 's' else 'u'}{width(type) // 8}"
    contend = kernel(
        f""".reg .{type} v; mad.wide.u32 %d0, %t, {width(type) // 8}, %out;
        ld.global.{type} v, [%d0]; atom.global.{name} v, [%cell], v; st.global.{type} [%d0], v;""",
        "cell out",
    )

    @settings(max_examples=10)
    @given(st.lists(values(type), min_size=6, max_size=6))
    def check(numbers):
        history = numbers[:1]
        for operand in numbers[1:]:
            history.append(read_as(type, update(history[-1], operand)))
        cell, out = np.array(numbers[:1], dtype), np.array(numbers[1:], dtype)
        contend(1, 5, [cell, out])
        assert [*out.tolist(), cell[0]] == history

    check()


def test_compare_and_swap_has_one_winner():
    body = ".shared .b16 s; add.u32 %r1, %t, 5; cvt.u16.u32 %h0, %r1; atom.shared.cas.b16 %h0, [s], 0x7ff7, %h0;"
    assert per_thread(f"{body} cvt.u32.u16 %r0, %h0;", 4) == [0x7FF7, 5, 5, 5]


@pytest.mark.parametrize(("start", "end"), [([1, 2], [3, 4]), ([1, 9], [1, 9]), ([9, 2], [9, 2])])
def test_a_b128_swap_compares_both_halves(start, end):
    cell = np.array(start, np.uint64)
    kernel(""".reg .b128 old, new; mov.b128 old, {1, 2}; mov.b128 new, {3, 4};
        atom.cas.b128 _, [%out], old, new;""")(1, 1, [cell])
    assert cell.tolist() == end


def test_a_generic_address_may_not_be_local():
    fault = fault_of(per_thread, ".local .u32 l; cvta.local.u64 %d0, l; red.add.u32 [%d0], 1;")
    assert fault.kind == "invalid-operand" and "local address" in fault.message


def test_no_update_is_lost_between_host_threads():
    total = np.zeros(1, np.uint32)
    kernel("red.global.add.u32 [%out], 1;")(4000, 256, [total])
    assert total[0] == 4000 * 256


@pytest.mark.parametrize(("space", "expected"), [("global", [0, 0x80000000]), ("shared", [3, 0x80000001])])
def test_only_global_memory_flushes_f32(space, expected):
    old = np.array([1, 0x00800000, 0x7FC00001, 0x3F800000], np.uint32)
    operand = np.array([2, 0x80800001, 0, 0x3F800000], np.uint32)
    assert private_cells("add.f32", space, old, operand).tolist() == [*expected, 0x7FFFFFFF, 0x40000000]


@pytest.mark.parametrize(
    ("space", "expected"),
    [("global", [0x7FF0000000000005, 0x7FF0000000000001]), ("shared", [0x7FF8000000000001, 0x7FF8000000000001])],
)
def test_f64_nans_as_recorded_on_an_h100(space, expected):
    old = np.array([0x7FF0000000000001, 0x7FF0000000000001, 0x7FF0000000000000], np.uint64)
    operand = np.array([0x7FF0000000000005, 0x3FF0000000000000, 0xFFF0000000000000], np.uint64)
    assert private_cells("add.f64", space, old, operand).tolist() == [*expected, 0xFFF8000000000000]


@pytest.mark.parametrize(
    ("name", "dtype", "word", "count", "operation"),
    [
        ("add.noftz.f16", np.float16, "u2", 1, np.add),
        ("add.noftz.bf16x2", ml_dtypes.bfloat16, "u4", 4, np.add),
        ("max.noftz.f16", np.float16, "u2", 4, np.fmax),
    ],
)
def test_halves_round_once_and_keep_subnormals(name, dtype, word, count, operation):
    old, operand = np.random.default_rng(1).integers(0, 1 << 16, (2, 256), np.uint16)
    old[:32], operand[:32] = old[:32] & 0x807F, operand[:32] & 0x807F | 1
    with np.errstate(all="ignore"):
        exact = operation(old.view(dtype).astype(np.float64), operand.view(dtype).astype(np.float64))
        expected = np.where(np.isnan(exact), 0x7FFF, exact.astype(dtype).view(np.uint16))
    assert np.array_equal(private_cells(name, "global", old.view(word), operand.view(word), count).view("u2"), expected)


@pytest.mark.parametrize(
    ("code", "too_old", "first"),
    [
        ("atom.add.u32 %r0, [%out], 1;", "sm_13", "sm_20"),
        ("red.global.max.u64 [%out], 1;", "sm_30", "sm_32"),
        ("red.add.f64 [%out], %d0;", "sm_53", "sm_60"),
        ("red.add.noftz.f16 [%out], %h0;", "sm_62", "sm_70"),
        ("red.add.v2.f32 [%out], {%f0, %f1};", "sm_89", "sm_90"),
    ],
)
def test_targets(code, too_old, first):
    ptxemu.assemble(kernel_text(code, target=first))
    assert f"`.target {first}`" in refusal_of(code, target=too_old)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("red.add.f16 [%out], %h0;", "noftz"),
        ("red.shared.add.v2.f32 [%t], {%f0, %f1};", "does not go with"),
        ("red.shared.add.L2::cache_hint.u32 [%t], 1, %d0;", "for global memory"),
    ],
)
def test_refusals(code, reason):
    with pytest.raises(ptxemu.AssemblyError, match=reason):
        kernel(code)


@pytest.mark.parametrize("opcode", ["atom.add{}.f32 %f0,", "red.global.add{}.f32"])
@pytest.mark.parametrize(("modifier", "bits"), [("", 0), (".noftz", 3)])
def test_a_sum_of_singles_keeps_subnormals_only_with_noftz(opcode, modifier, bits):
    text = kernel_text(f"{opcode.format(modifier)} [%out], 0f00000002;").replace("9.0", "9.4")
    out = np.array([1], np.uint32)
    ptxemu.assemble(text).kernel()(1, 1, [out])
    assert out[0] == bits
