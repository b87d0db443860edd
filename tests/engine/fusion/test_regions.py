"""Fused code must do exactly what unfused code does, races and faults included."""

import os
import random
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ptxemu
from tests.kernels import UNWRITTEN, kernel, per_thread

BLOCKS = [32, 64, 40, (16, 4), (8, 2, 4), (4, 3), (3, 5, 3), (32, 2)]
WORDS = 1024
_SPECIALS = ["%tid.x", "%tid.x", "%tid.y", "%tid.z", "%laneid", "%ctaid.x", "%ntid.x", "%warpid"]
_NUMBERS = [0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 31, 32, 33, 64, 0xFFFFFFE0, 0x7FFFFFF0, 0x80000000, 0xFFFFFFFF]
_OPERATIONS = [
    "add.u32",
    "add.u32",
    "sub.s32",
    "mul.lo.u32",
    "shl.b32",
    "shr.u32",
    "shr.s32",
    "and.b32",
    "or.b32",
    "xor.b32",
]


def fusing(mode):
    return mock.patch.dict(os.environ, PTXEMU_FUSE=mode)


def index_heavy_kernel(rng, length=28):
    """Index arithmetic, racy accesses and branches with no structure: all that regions make guesses about."""

    def register():
        return f"%r{rng.randrange(6)}"

    def operand():
        return register() if rng.random() < 0.35 else rng.choice(_NUMBERS)

    def access():
        width, space = rng.choice([1, 1, 1, 2]), rng.choice(["shared", "global", "global"])
        data = register() if width == 1 else f"{{{register()}, {register()}}}"
        name = f"{space}{'.v2' * (width == 2)}.u32"
        limit = f"and.b32 %r8, {register()}, 255;" if rng.random() < 0.93 else f"mov.u32 %r8, {register()};"
        base = "mov.u64 %d1, cells;" if space == "shared" else "mov.u64 %d1, %memory;"
        address = f"{limit} {base} mad.wide.{rng.choice('su')}32 %d1, %r8, {4 * width}, %d1;"
        move = f"ld.{name} {data}, [%d1+8];" if rng.random() < 0.5 else f"st.{name} [%d1+8], {data};"
        return f"{address} {guard()}{move}"

    def guard():
        return rng.choice(["", "", "", "@%p0 ", "@!%p1 "])

    def branch(line):
        test = f"setp.{rng.choice(['lt', 'ne', 'ge'])}.u32 %p{(p := rng.randrange(2))}, {register()}, {operand()};"
        if rng.random() < 0.7:
            return f"{test} @%p{p} bra L{min(length, line + rng.choice([1, 2, 3, 5, 9, 99]))};"
        return f"{test} add.u32 %r9, %r9, 1; setp.lt.and.u32 %p2, %r9, 9, %p{p}; @%p2 bra L{rng.randrange(line + 1)};"

    def statement(line):
        choices = [
            (8, lambda: f"{guard()}{rng.choice(_OPERATIONS)} {register()}, {register()}, {operand()};"),
            (3, lambda: f"{guard()}mov.u32 {register()}, {rng.choice(_SPECIALS + _NUMBERS[:4])};"),
            (5, access),
            (4, lambda: branch(line)),
            (1, lambda: f"cvt.{rng.choice(['s64.s32', 'u64.u32'])} %d2, {register()}; add.u64 %d3, %d3, %d2;"),
            (1, lambda: f"activemask.b32 %r8; shfl.sync.bfly.b32 {register()}, {register()}, 1, 31, %r8;"),
            (1, lambda: f"atom.shared.add.u32 {register()}, [cells], {register()};"),
            (0.5, lambda: "barrier.sync 0;"),
            (0.3, lambda: "@%p1 exit;"),
        ]
        return rng.choices([make for _, make in choices], [weight for weight, _ in choices])[0]()

    lines = [f".shared .align 8 .u32 cells[{WORDS}];", *(f"mov.u32 %r{n}, {rng.choice(_SPECIALS)};" for n in range(6))]
    lines += [f"L{line}: {statement(line)}" for line in range(length)]
    digest = " ".join(f"mad.lo.u32 %r8, %r8, 31, %r{n};" for n in range(6))
    lines.append(
        f"L{length}: mov.b64 {{%r8, %r7}}, %d3; xor.b32 %r8, %r8, %r7; {digest}"
        "mov.u32 %r7, %warpid; mov.u32 %r6, %laneid;"
        "mad.lo.u32 %r7, %r7, 32, %r6; mad.wide.u32 %d1, %r7, 4, %out; red.global.add.u32 [%d1], %r8;"
    )
    return kernel("\n".join(lines), "memory out")


def outcome(launch, block, mode):
    memory, out = np.arange(WORDS, dtype=np.uint32) * 7 % 61, np.zeros(64, np.uint32)
    try:
        with fusing(mode):
            launch(2, block, [memory, out], threads=1)
    except ptxemu.KernelFault as fault:
        return re.sub("0x\\w+", "", str(fault)), memory.tolist()  # Each new array has a new address.
    return out.tolist(), memory.tolist()


@settings(max_examples=12)
@given(st.integers(0, 1 << 30), st.sampled_from(BLOCKS))
@example(63, (32, 2))  # two paths fall into the same code without a join
@example(3120, 32)  # it faults
def test_fused_and_unfused_runs_give_equal_bits(seed, block):
    launch = index_heavy_kernel(random.Random(seed))
    assert outcome(launch, block, "always") == outcome(launch, block, "never")


def test_a_fault_in_a_fused_loop_keeps_its_line_and_lanes():
    launch = kernel(
        """mad.wide.u32 %d1, %t, 4, %out;
        again: st.global.u32 [%d1], %t;
        add.u64 %d1, %d1, 128;
        bra again;"""
    )
    with fusing("always"), pytest.raises(ptxemu.KernelFault) as caught:
        launch(1, 32, [np.zeros(3 * 32 + 20, np.uint32)])
    assert (caught.value.kind, caught.value.line, caught.value.lanes) == ("out-of-bounds", 2, tuple(range(20, 32)))


def test_an_index_that_wraps_in_some_lanes_is_widened_lane_by_lane():
    launch = kernel(
        "sub.u32 %r1, %t, 3; cvt.u64.u32 %d2, %r1; mad.wide.u32 %d1, %t, 8, %out; st.global.u64 [%d1], %d2;"
    )
    out = np.zeros(64, np.uint64)
    with fusing("always"):
        launch(1, 64, [out])
    assert out.tolist() == [(thread - 3) % 2**32 for thread in range(64)]


def test_a_nan_is_canonical_when_it_leaves_a_chain_of_arithmetic():
    odd_nan = np.array([0xFFC12345], np.uint32).view(np.float32)
    with fusing("always"):
        result = ptxemu.evaluate("add.f32 t, a, a; fma.rn.f32 u, t, t, a; mov.b32 d, u;", a=odd_nan)
    assert result.tolist() == [0x7FFFFFFF]


def test_an_f64_nan_keeps_the_payload_that_the_hardware_picks():
    """`add` prefers its second operand, and `fma` its second factor."""
    a, b = (
        np.array([bits, 0x3FF0 << 48], np.uint64).view(np.float64)
        for bits in (0x7FF0_0000_0000_0001, (0xFFF8 << 48) + 2)
    )
    with fusing("always"):
        result = ptxemu.evaluate("add.f64 t, a, b; fma.rn.f64 u, a, t, a; mov.b64 d, u;", a=a, b=b)
    assert result.tolist() == [(0xFFF8 << 48) + 2, 0x4008 << 48]


@pytest.mark.parametrize("formula", ["shr.s32 %r2, %r1, 31;", "div.s32 %r2, %r1, 8;", "rem.s32 %r2, %r1, 8;"])
def test_an_index_that_is_guessed_not_to_be_negative_may_be(formula):
    body = f"sub.s32 %r1, %t, 40; {formula} bar.sync 0; add.s32 %r0, %r2, 1;"
    exact = {"shr": lambda n: n >> 31, "div": lambda n: int(n / 8), "rem": lambda n: n - 8 * int(n / 8)}[formula[:3]]
    with fusing("always"):
        assert per_thread(body, 96) == [(exact(thread - 40) + 1) % 2**32 for thread in range(96)]


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize(
    "index", ["xor.b32 %r1, %t, 5;", "shl.b32 %r1, %t, 1;", "sub.u32 %r1, 70, %t;", "shr.u32 %r1, %t, 4;"]
)
def test_some_lanes_store_in_a_pattern_and_nothing_between_them_changes(space, index):
    base = "mov.u64 %d0, cells;" if space == "shared" else "mov.u64 %d0, %out;"
    launch = kernel(
        f""".shared .u32 cells[96]; {base} {index} mad.wide.u32 %d1, %r1, 4, %d0; rem.u32 %r2, %t, 3;
        setp.ne.u32 %p0, %r2, 0; setp.lt.and.u32 %p0, %t, 32, %p0; @%p0 st.{space}.u32 [%d1], %t; bar.sync 0;
        mad.wide.u32 %d1, %t, 4, %d0; ld.{space}.u32 %r0, [%d1];
        mad.wide.u32 %d1, %t, 4, %out; st.global.u32 [%d1], %r0;"""
    )
    out, expected = np.full((2, 96), UNWRITTEN, np.uint32)
    for thread in (each for each in range(32) if each % 3):
        expected[{"xor": thread ^ 5, "shl": 2 * thread, "sub": 70 - thread, "shr": thread >> 4}[index[:3]]] = thread
    with fusing("always"):
        launch(1, 96, [out])
    assert out.tolist() == expected.tolist()


def test_a_pitch_that_was_guessed_may_change():
    launch = kernel(
        """mov.u32 %r1, %tid.y; cvt.u32.u64 %r2, %pitch; mad.lo.u32 %r3, %r1, %r2, %t; bar.sync 0;
        mad.wide.u32 %d0, %r3, 4, %out; st.global.u32 [%d0], %r2;""",
        "out pitch",
    )
    for pitch in 20, 20, 17, 20:
        out = np.zeros((4, pitch), np.uint32)
        with fusing("always"):
            launch(1, (16, 4), [out, pitch])
        assert out.tolist() == [[pitch] * 16 + [0] * (pitch - 16)] * 4


@pytest.mark.parametrize("fusion", ["never", "always"])
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_lanes_load_from_nearby_or_anywhere(bits, fusion):
    launch = kernel(
        f"""mad.wide.u32 %d0, %t, 4, %places; ld.global.u32 %r0, [%d0]; setp.lt.u32 %p0, %r0, 200;
        mad.wide.u32 %d1, %r0, {bits // 8}, %table; @%p0 ld.global.u{bits} %r0, [%d1]; st.global.u32 [%d0], %r0;""",
        "places table",
    )
    rng, table = np.random.default_rng(0), (np.arange(200) * 77_777).astype(f"u{bits // 8}")
    nearby = [[start, *(start + rng.integers(0, 16, 15))] for start in (3, 101, 0, 184, 190, 7)]
    places = np.concatenate([*nearby, rng.integers(0, 200, 32), rng.integers(0, 400, 32)]).astype(np.uint32)
    expected = [table[place] if place < 200 else place for place in places]
    with fusing(fusion):
        launch(1, len(places), [places, table])
    assert places.tolist() == expected


def test_the_root_of_a_negative_number_is_a_gpus_nan_and_not_the_hosts():
    launch = kernel(
        """mad.wide.u32 %d0, %t, 4, %out; ld.global.f32 %f0, [%d0]; sqrt.rn.f32 %f1, %f0;
        bar.sync 0; st.global.f32 [%d0], %f1;"""
    )
    with fusing("always"):
        launch(1, 32, [out := np.arange(-2, 30, dtype=np.float32)])
    assert out.view(np.uint32)[:4].tolist() == [0x7FFFFFFF, 0x7FFFFFFF, 0, 0x3F800000]
