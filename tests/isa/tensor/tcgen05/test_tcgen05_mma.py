import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.isa.tensor.tcgen05.bench import TILE, Bench, instruction_descriptor
from tests.isa.tensor.tcgen05.products import FACTORS, SAMPLES, Case, D, Prepared, cases
from tests.kernels import fault_of, refusal_of

MMA = "@%leader tcgen05.mma.cta_group::1.kind::f16"
PLAIN = TILE >> 4 | 64 << 32 | 1 << 46 | 2 << 61


@pytest.mark.parametrize("kind", FACTORS)
@settings(max_examples=3)
@given(data=st.data())
def test_any_product_changes_only_its_accumulator_and_as_numpy_says(kind, data):
    prepared = Prepared(data.draw(cases(kind)))
    np.testing.assert_array_equal(prepared.bench.run(**prepared.operands), prepared.expected)


@pytest.mark.parametrize("case", SAMPLES)
def test_the_sanitizer_changes_nothing_and_finds_nothing(case):
    prepared = Prepared(case)
    np.testing.assert_array_equal(prepared.bench.run(sanitize=True, **prepared.operands), prepared.expected)
    assert prepared.bench.result.warnings == []


def test_d_can_be_scaled_down_first():
    bench = Bench()
    bench.image[:], bench.cells[:] = 0, np.float32(24).view(np.uint32)
    cells = bench.run(f"{MMA} [%base], %a, %a, {instruction_descriptor(128, 8)}, 1, 3;", a=PLAIN).view(np.float32)
    assert (cells[0, :, :8] == 3).all()
    assert (cells[0, :, 8:] == 24).all()


def test_integer_sums_can_saturate():
    bench = Bench()
    bench.image[:], bench.cells[:] = 255, 2**31 - 5
    body = "@%leader tcgen05.mma.cta_group::1.kind::i8 [%base], %a, %a, %o0, 1;"
    wrapped, clamped = (bench.run(body, a=PLAIN, words=[instruction_descriptor(128, 8, d=2, at3=x)]) for x in (0, 1))
    assert (wrapped[0, 0, 0], clamped[0, 0, 0]) == (2**31 - 5 + 32 * 255**2, 2**31 - 1)


def test_the_upper_half_of_an_f16_result_is_not_zero():
    prepared = Prepared(Case(dtype="f16"))
    assert (prepared.bench.run(**prepared.operands | {"kept": 0xFFFF0000})[0, :, D] == 0x7FF70000).all()


def test_more_products_than_the_queue_holds_land_in_order():
    bench = Bench()
    bench.image[:] = np.ones(bench.image.size // 2, np.float16).view(np.uint8)
    loop = "mov.u32 %r0, 0; AGAIN: setp.ne.u32 %p1, %r0, 0;"
    loop += f"{MMA} [%base], %a, %a, %o0, %p1; add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 700; @%p1 bra AGAIN;"
    assert bench.run(loop, a=PLAIN, words=[instruction_descriptor(64, 8)]).view(np.float32)[0, 0, 0] == 700 * 16


@pytest.mark.parametrize(
    ("descriptor", "why"),
    [
        (instruction_descriptor(96, 16), "asks for M = 96, but this instruction takes 64 or 128"),
        (instruction_descriptor(256, 16), "asks for M = 256"),
        (instruction_descriptor(128, 0), "asks for N = 0"),
        (instruction_descriptor(128, 264), "asks for N = 264"),
        (instruction_descriptor(128, 16, a=2), "gives 2 as A's type, but `.kind::f16` takes 0 (f16) or 1 (bf16)"),
        (instruction_descriptor(128, 16, d=2), "gives 2 as D's type"),
        (instruction_descriptor(128, 16, a=1, b=1, d=0), "f16 sums of bf16 factors"),
        (instruction_descriptor(128, 16, at2=1), "is for a sparse A"),
        (instruction_descriptor(128, 16, at3=1), "saturate floats"),
        (instruction_descriptor(128, 16, at23=1), "sets bit 23"),
    ],
)
def test_an_illegal_instruction_descriptor_is_a_fault(descriptor, why):
    fault = fault_of(Bench().run, f"{MMA} [%o1], %a, %b, %o0, 0;", a=PLAIN, b=PLAIN, words=[descriptor])
    assert fault.kind == "invalid-operand"
    assert why in fault.message


@pytest.mark.parametrize(
    ("operands", "kind", "why"),
    [
        ({"b": PLAIN & ~(1 << 46)}, "invalid-operand", "of B does not have 1 in bits 46-48"),
        ({"a": PLAIN | 1 << 61}, "invalid-operand", "of A has a swizzle of 3, 5 or 7"),
        ({"a": PLAIN | 1 << 52}, "invalid-operand", "bits 52-60"),
        ({"a": PLAIN + (90 << 6)}, "out-of-bounds", "shared load out of bounds"),
        ({"d": 500}, "out-of-bounds", "D would take columns 500-515, but the block holds columns 0-511"),
        ({"d": 16 << 16}, "invalid-operand", "D must start at lane 0"),
    ],
)
def test_so_are_its_other_operands(operands, kind, why):
    given = {"a": PLAIN, "b": PLAIN, "d": 0} | operands
    words = [instruction_descriptor(128, 16), given.pop("d")]
    fault = fault_of(Bench().run, f"{MMA} [%o1], %a, %b, %o0, 0;", words=words, **given)
    assert fault.kind == kind
    assert why in str(fault)


def test_a_collector_must_have_been_filled_with_the_same_matrix():
    def run(*uses):
        lines = (f"{MMA}{use} [%base], {a}, %b, {instruction_descriptor(64, 8)}, 0;" for use, a in uses)
        return Bench().run("".join(lines), a=PLAIN + 2, b=PLAIN)

    fill, use = (".collector::a::fill", "%a"), (".collector::a::use", "%a")
    np.testing.assert_array_equal(run(fill, use, (".collector::a::lastuse", "%a")), run(("", "%a")))
    for uses in [use], [fill, ("", "%a"), use], [fill, (".collector::a::use", "%b")]:
        assert "needs an earlier `::fill` of the same matrix" in fault_of(run, *uses).message


@pytest.mark.parametrize(
    ("line", "feature"),
    [
        (f"mma.cta_group::1.kind::f16 [%base], %a, %a, {instruction_descriptor(64, 8, a=1)}, 0", "f16 by bf16"),
        (f"mma.ws.cta_group::1.kind::f16 [%base], %a, %a, {instruction_descriptor(64, 64)}, 0, {1 << 39}", "masks"),
        ("mma.cta_group::1.kind::f16.ashift [%base], [%base], %a, %o0, 0", "ashift"),
        ("shift.cta_group::1.down [%base]", "tcgen05.shift"),
        ("cp.cta_group::1.4x256b [%base], %a", "4x256b"),
        ("cp.cta_group::1.128x256b.b8x16.b4x16_p64 [%base], %a", "widens"),
    ],
)
def test_what_the_manual_leaves_open_is_refused_by_name(line, feature):
    with pytest.raises(ptxemu.UnsupportedError, match=feature):
        Bench().run(f"@%leader tcgen05.{line};", a=PLAIN)


@pytest.mark.parametrize(
    ("line", "target", "why"),
    [
        ("mma.cta_group::1.kind::f16 [%r0], %d0, %d0, %r0, 0", "sm_120a", "needs `.target sm_100f`"),
        ("mma.cta_group::1.kind::i8 [%r0], %d0, %d0, %r0, 0", "sm_100f", "needs `.target sm_100a`"),
        ("mma.cta_group::1.kind::f16 [%r0], %d0, %d0, %r0, 0, 16", "sm_100a", "0 to 15"),
        ("mma.cta_group::1.kind::f16 [%d0], %d0, %d0, %r0, 0", "sm_100a", "32-bit register"),
        ("wait::st.sync.aligned; .reg .u32 u; tcgen05.mma.cta_group::1.kind::f16 [u], 0, 0, 0, 0", "sm_100a", "`.b32`"),
        ("mma.cta_group::1.ws.kind::f16 [%r0], %d0, %d0, %r0, 0", "sm_100a", "start with `tcgen05.mma.ws`"),
        (
            "cp.cta_group::1.128x256b [%r0], 0; tcgen05.cp.cta_group::2.128x256b [%r0], 0",
            "sm_100a",
            "has `.cta_group::1`",
        ),
        ("alloc.cta_group::1.sync.aligned.b32 [%d0], 96", "sm_100a", "power of two"),
        ("ld.sync.aligned.32x32b.x2.b32 {%r0, _}, [%r0]", "sm_100a", "`_` is not allowed"),
    ],
)
def test_what_ptxas_refuses_is_refused(line, target, why):
    assert why in refusal_of(f"tcgen05.{line};", target=target)
