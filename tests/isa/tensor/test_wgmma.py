import functools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.isa.tensor import model
from tests.isa.tensor.forms import adversarial, as_bits, declare_and_move, forms, fragments, registers, small_integers
from tests.kernels import kernel, kernel_text

SHARED_BYTES, START_OF_SHARED = 48 * 1024, 1024
FINISH = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"


class Way(NamedTuple):
    """How the operands are given: "r" in registers, "k" K-major or "t" transposed."""

    a: str = "k"
    b: str = "k"
    signs: tuple = (1, 1)


def lay_out(shared, start, lines, bits, transposed, width, base_offset):
    """Put [row of A or column of B][k] in shared memory, with padding between atoms. Returns the descriptor."""
    stored = model.pack(lines.T if transposed else lines, bits)
    outer, inner = np.indices(stored.shape)
    across = 8 * width + 128
    along = across * (len(stored) // 8)
    plain = start + outer % 8 * width + outer // 8 * across + inner % width + inner // width * along
    shared[(plain ^ 16 * ((plain // 128 - base_offset) % (width // 16))) - START_OF_SHARED] = stored
    leading, stride = (across, along) if transposed and width == 16 else (along, across)
    return (
        start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | [16, 128, 64, 32].index(width) << 62
    )


@functools.cache
def product_kernel(form, way, selector):
    count = form.n * model.BITS[form.dtype] // 64
    operands = [registers("z", count), registers("a", 4) if way.a == "r" else "%desc_a", "%desc_b"]
    operands += [f"%e_0, {selector}"] * form.sparse + ["%p1"] + [*map(str, way.signs)] * (form.dtype != "s32")
    operands += [str(int(each == "t")) for each in way[:2] if each != "r" and model.BITS[form.atype] == 16]
    loads = "".join(text for name, size in (("a", 4), ("z", count), ("e", 1)) for text in declare_and_move(name, size))
    body = f""".shared .align 1024 .b8 tile[{SHARED_BYTES}]; mov.u32 %r1, tile; mul.lo.u32 %r0, %t, 16;
        COPY: cvt.u64.u32 %d1, %r0; add.u64 %d1, %d1, %shared; ld.v2.b64 {{%d2, %d3}}, [%d1];
        add.u32 %r2, %r1, %r0; st.shared.v2.b64 [%r2], {{%d2, %d3}};
        add.u32 %r0, %r0, 2048; setp.lt.u32 %p0, %r0, {SHARED_BYTES}; @%p0 bra COPY;
        {loads} setp.ne.u64 %p1, %accumulate, 0; bar.sync 0; wgmma.fence.sync.aligned;
        {form} {", ".join(operands)}; {FINISH} {declare_and_move("z", count, store=True)[1]}"""
    return kernel(body, "shared a z e desc_a desc_b accumulate")


CASES = [
    ("wgmma", "m64n256k16 f32.f16.f16.f32", Way()),
    ("wgmma", "m64n24k16 f16.f16.f16.f16", Way("r", "t", (1, -1))),
    ("wgmma", "m64n72k16 f32.bf16.bf16.f32", Way("t", "t", (-1, -1))),
    ("wgmma", "m64n16k8 f32.tf32.tf32.f32", Way("r", "k", (-1, 1))),
    ("wgmma", "m64n8k32 f32.e4m3.e5m2.f32", Way(signs=(-1, 1))),
    ("wgmma", "m64n16k32 f16.e5m2.e4m3.f16", Way("r")),
    ("wgmma", "m64n48k32 s32.u8.s8.s32.satfinite", Way()),
    ("wgmma", "m64n8k256 s32.b1.b1.s32.and.popc", Way()),
    ("wgmma.sp", "m64n16k32 f32.f16.f16.f32", Way("t", "t")),
    ("wgmma.sp", "m64n8k16 f32.tf32.tf32.f32", Way("r")),
    ("wgmma.sp", "m64n16k64 f32.e4m3.e4m3.f32", Way()),
    ("wgmma.sp", "m64n24k64 s32.s8.u8.s32", Way("r")),
]
WIDTHS = st.sampled_from([128, 64, 32, 16])


@pytest.mark.parametrize(("opcode", "line", "way"), CASES)
@settings(max_examples=6)
@given(data=st.data(), widths=st.tuples(WIDTHS, WIDTHS), base_offset=st.integers(0, 7), accumulate=st.integers(0, 3))
def test_bits_equal_the_model(opcode, line, way, data, widths, base_offset, accumulate):
    [form] = forms(opcode, line)
    bits, accumulate = model.BITS[form.atype], accumulate < 3
    selector = int(bits >= 16)
    kept, metadata = model.sparsity(form, selector, np.random.default_rng(0)) if form.sparse else (None, np.zeros(128))
    for a, b, c in as_bits(form, data.draw(small_integers(form))), data.draw(adversarial(form)):
        shared, d = np.full(SHARED_BYTES, 0xFF, np.uint8), fragments(form, "c", c)
        desc_a = lay_out(shared, 1024 + 128 * base_offset, a, bits, way.a == "t", widths[0], base_offset)
        desc_b = lay_out(shared, 12 * 1024, b.T, bits, way.b == "t", widths[1], 0)
        arguments = [shared, fragments(form, "a", a), d, metadata, desc_a, desc_b, int(accumulate)]
        product_kernel(form, way, selector)(1, 128, arguments)
        a, b = (each ^ np.uint64((sign < 0) << bits - 1) for each, sign in zip((a, b), way.signs, strict=True))
        expected = model.multiply(form, a, b, c * np.uint64(accumulate), kept=kept)
        np.testing.assert_array_equal(d, fragments(form, "d", expected))


# B is all ones, and so is %r0, so each product adds 16.
ONES = """.shared .align 128 .b8 tile[512]; mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1; mov.b32 %r0, 0x3C003C00;
    setp.lt.u32 %p0, %t, 128; @%p0 st.shared.b32 [%r2], %r0; bar.sync 0;
    cvt.u64.u32 %d1, %r1; shr.u64 %d1, %d1, 4; or.b64 %d1, %d1, 0x80000; mad.wide.u32 %d0, %t, 16, %out;
"""
COMMIT = "wgmma.commit_group.sync.aligned;"


def add_16(first=0):
    d = ", ".join(f"%f{first + index}" for index in range(4))
    return f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{{d}}}, {{%r0, %r0, %r0, %r0}}, %d1, 1, 1, 1, 0;"


def wait(pending):
    return f"wgmma.wait_group.sync.aligned {pending};"


def save(index, register):
    return f"st.f32 [%d0 + {4 * index}], %f{register};"


def saved(body, threads=128, blocks=1, **options):
    """The up to four numbers that all threads saved."""
    out = np.zeros((threads, 4), np.float32)
    kernel(ONES + body, zeroed="%r3 " + " ".join(f"%f{index}" for index in range(12)))(
        blocks, threads, [out], threads=1, **options
    )
    assert (out == out[0]).all()
    return out[0].tolist()


def test_a_product_lands_only_at_the_wait_that_covers_it():
    issue = add_16(0) + COMMIT + add_16(4) + COMMIT + add_16(8)
    assert saved(issue + save(0, 0) + wait(1) + save(1, 0) + save(2, 4) + wait(0) + save(3, 8)) == [0, 16, 0, 0]


def test_a_move_before_the_wait_copies_the_finished_sum():
    assert saved(add_16() + COMMIT + "mov.f32 %f8, %f0;" + wait(0) + save(0, 8))[0] == 16


def test_sums_may_be_unpacked_and_packed_again_while_in_flight():
    loop = f"""mov.b32 {{%h0, %h1}}, %f0; AGAIN: mov.b32 %f0, {{%h0, %h1}}; {add_16()} {COMMIT}
        mov.b32 {{%h0, %h1}}, %f0; {wait(1)} add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 5; @%p1 bra AGAIN;"""
    assert saved(loop + wait(0) + "mov.b32 %f8, {%h0, %h1};" + save(0, 8))[0] == 80


def test_a_move_of_a_finished_sum_lands_no_other_product():
    issue = add_16(0) + COMMIT + add_16(4) + COMMIT + wait(1)
    assert saved(issue + "mov.f32 %f8, %f0;" + save(0, 8) + save(1, 4) + wait(0))[:2] == [16, 0]


def test_registers_are_read_at_issue_and_shared_memory_at_the_wait():
    doubled = "mov.b32 %r0, 0x40004000; bar.sync 0; st.shared.b32 [%r2], %r0; bar.sync 0;"
    assert saved(add_16() + COMMIT + doubled + wait(0) + save(0, 0))[0] == 32


def test_a_chain_may_be_longer_than_the_queue():
    loop = f"AGAIN: {add_16()} add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 200; @%p1 bra AGAIN;"
    assert saved(loop + FINISH + save(0, 0), threads=256)[0] == 3200


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_one_thread_may_release_a_tile_for_its_warpgroup(seed):
    overwrite = "setp.eq.u32 %p1, %t, 0; @%p1 st.shared.b32 [%r1], 0;"
    assert saved(add_16() + FINISH + overwrite + save(0, 0), seed=seed)[0] == 16


def test_what_a_block_leaves_in_flight_does_not_reach_the_next():
    assert saved(FINISH + save(0, 0) + add_16() + COMMIT, blocks=3)[0] == 0


@pytest.mark.parametrize(
    ("body", "threads", "kind", "words"),
    [
        (add_16(), 96, "divergence", "whole warpgroup"),
        ("setp.lt.u32 %p1, %t, 64; @%p1 " + add_16() + FINISH, 128, "divergence", "warp 2 issued 0"),
        ("setp.lt.u32 %p1, %t, 16; @%p1 " + add_16(), 128, "divergence", "whole warp"),
        (f"setp.lt.u32 %p1, %t, 64; {COMMIT} @%p1 {wait(0)} bar.sync 0;", 128, "deadlock", "warps of the warpgroup"),
        ("add.u64 %d1, %d1, 17;" + add_16(), 128, "out-of-bounds", "past its end"),
    ],
)
def test_faults(body, threads, kind, words):
    with pytest.raises(ptxemu.KernelFault, match=words) as caught:
        saved(body, threads)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("text", "target", "complaint"),
    [
        (add_16(), "sm_90", "sm_90a"),
        (add_16().replace("1, 1, 0", "2, 1, 0"), "sm_90a", "1 or -1"),
        (add_16().replace("1, 0;", "1, 2;"), "sm_90a", "0 or 1"),
        (add_16().replace("n8", "n16"), "sm_90a", "a list of 8"),
        (wait(-1), "sm_90a", "count of groups"),
        ("setmaxnreg.inc.sync.aligned.u32 100;", "sm_90a", "multiple of 8"),
    ],
)
def test_invalid_forms(text, target, complaint):
    with pytest.raises(ptxemu.AssemblyError, match=complaint):
        ptxemu.assemble(kernel_text(text, target=target))
