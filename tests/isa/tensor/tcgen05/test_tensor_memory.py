import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.isa.tensor.tcgen05.bench import Bench
from tests.isa.tensor.tcgen05.snippets import ALLOC, FREE, WAIT, launch, load, product, store
from tests.kernels import UNWRITTEN, fault_of, kernel_text

# The registers of `.x1`, and the lane and the column of thread t's register r
SHAPES = {
    "32x32b": (1, lambda t, r: (t, r)),
    "16x64b": (1, lambda t, r: (t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2)),
    "16x128b": (2, lambda t, r: (t // 4 + 8 * (r % 2), 4 * (r // 2) + t % 4)),
    "16x256b": (4, lambda t, r: (t // 4 + 8 * (r // 2 % 2), 8 * (r // 4) + 2 * (t % 4) + r % 2)),
    "16x32bx2": (1, lambda t, r: (t % 16, r)),
}


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=4)
@given(repeats=st.sampled_from([1, 2, 8]), packs=st.booleans(), upper=st.booleans(), column=st.integers(0, 99))
def test_each_shape_moves_the_cells_that_the_manual_draws(shape, repeats, packs, upper, column):
    """Two warps' worth of registers change places: one list goes in by this shape, and the other comes out by it."""
    count, first_lane, split = SHAPES[shape][0] * repeats, 16 * (upper and shape != "32x32b"), shape == "16x32bx2"
    ins, outs = (f"{{{', '.join(f'%f{at}' for at in range(start, start + count))}}}" for start in (0, 32))
    plain, address = f"sync.aligned.32x32b.x{count}.b32", "[%r0]" + ", 40" * split
    ld, st_ = (f"sync.aligned.{shape}.x{repeats}{f'.{x}::16b' * packs}.b32" for x in ("pack", "unpack"))
    bench = Bench()
    cells = bench.run(
        f"""add.u32 %r0, %mine, %o0; tcgen05.ld.{plain} {ins}, [%mine + 400]; tcgen05.ld.{ld} {outs}, {address};
        tcgen05.wait::ld.sync.aligned; tcgen05.st.{st_} {address}, {ins}; tcgen05.st.{plain} [%mine + 400], {outs};
        tcgen05.wait::st.sync.aligned;""",
        words=[(first_lane << 16) + column],
    )[0]
    thread, register = np.indices((128, count))
    lanes, columns = SHAPES[shape][1](thread % 32, register)
    lanes, columns = (
        lanes + thread // 32 * 32 + first_lane,
        column + columns * (1 + packs) + thread // 16 % 2 * 40 * split,
    )
    before, expected = bench.cells[0], bench.cells[0].copy()
    given = before[:, 400 : 400 + count]
    if packs:
        expected[:, 400 : 400 + count] = before[lanes, columns] & 0xFFFF | before[lanes, columns + 1] << 16
        expected[lanes, columns], expected[lanes, columns + 1] = given & 0xFFFF | 0x7FF70000, given >> 16 | 0x7FF70000
    else:
        expected[:, 400 : 400 + count], expected[lanes, columns] = before[lanes, columns], given
    np.testing.assert_array_equal(cells, expected)


@pytest.mark.parametrize(
    ("shape", "quarters"),
    [
        ("128x256b", "0123"),
        ("128x128b", "0123"),
        ("64x128b.warpx2::02_13", "0101"),
        ("64x128b.warpx2::01_23", "0011"),
        ("32x128b.warpx4", "0000"),
    ],
)
@pytest.mark.parametrize(("blocks", "swizzle"), [(1, 16), (2, 64)])
def test_a_copy_gives_each_lane_a_row(shape, quarters, blocks, swizzle):
    bench = Bench(blocks)
    words = bench.rng.integers(0, 1 << 32, (blocks, 32 * len(set(quarters)), 8 if "256b" in shape else 4))
    descriptor = [bench.lay(block, 2048, each, 32, swizzle=swizzle) for block, each in enumerate(words)].pop()
    expected, rows = bench.cells.copy(), [32 * int(each) + at for each in quarters for at in range(32)]
    expected[:, :, 5 : 5 + words.shape[2]] = words[:, rows]
    body = f"@%leader tcgen05.cp.cta_group::{blocks}.{shape} [%base + 5], %a;"
    np.testing.assert_array_equal(bench.run(body, a=descriptor), expected)


def test_new_columns_are_unwritten_even_if_they_were_used_before():
    body = f"{store(7)} {WAIT['st']} bar.sync 0; {FREE} {ALLOC} bar.sync 0; {load()}"
    assert launch(body, grid=2).out == [UNWRITTEN] * 128


def test_a_store_lands_only_at_its_wait():
    assert launch(f"{store(7)} {WAIT['st']} {store(8)} {load()}").out == [7] * 128


@pytest.mark.parametrize(("waits", "value"), [(False, UNWRITTEN), (True, np.float32(16).view(np.uint32))])
def test_a_product_lands_only_when_its_commit_is_waited_for(waits, value):
    assert launch(f"{product()} {WAIT['commit']} bar.sync 0; {WAIT['phase'] * waits} {load()}").out == [value] * 128


@pytest.mark.parametrize("address", ["cvta.shared.u64 %d0, done;", "mov.u64 %d0, done;"])
def test_a_commit_with_no_space_takes_a_generic_or_a_shared_address(address):
    """For sm_100a, ptxas 13.0 hands the low 32 bits to the same instruction as with `.shared::cluster`."""
    commit = "@%leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%d0];"
    body = f"{product()} {address} {commit} {WAIT['phase']} {load()}"
    assert launch(body).out == [np.float32(16).view(np.uint32)] * 128


def test_a_wait_lands_nothing_behind_its_commit():
    body = (
        f"{product()} {WAIT['commit']} {product(accumulates=1)} {WAIT['commit']} bar.sync 0; {WAIT['phase']} {load()}"
    )
    assert launch(body).out == [np.float32(16).view(np.uint32)] * 128


def test_every_warp_gets_its_own_quarter_whichever_it_names():
    body = f"{store('%t')} {WAIT['st']} mov.b32 %mine, %base; {load()}"
    assert launch(body).out == list(range(128))


def test_allocations_go_upwards_and_one_waits_for_room():
    body = f"""bar.sync 0; {FREE} bar.sync 0; setp.ge.u32 %p1, %t, 96;
    @%first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slots], 256;
    @%first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slots + 4], 256;
    bar.sync 0; ld.shared.b32 %r1, [slots + 4]; shr.u32 %r2, %t, 5; setp.eq.u32 %p2, %r2, 1;
    @%p2 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slots + 8], 32;
    @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 256;
    @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 256;
    bar.sync 0; ld.shared.b32 %base, [slots + 8]; add.u32 %r0, %r1, %base;"""
    assert launch(body).out == [256] * 128


def test_an_exclusive_allocation_may_be_any_multiple_of_32():
    body = """.shared .b32 slot; tcgen05.alloc.exclusive.cta_group::1.sync.aligned.shared::cta.b32 [slot], 96;
    ld.shared.b32 %r0, [slot]; tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r0 + 95]; st.global.b32 [%out], %r1;
    tcgen05.dealloc.exclusive.cta_group::1.sync.aligned.b32 %r0, 96;"""
    out = np.zeros(1, np.uint32)
    ptxemu.assemble(kernel_text(body, target="sm_100a").replace("9.0", "9.4")).kernel()(1, 32, [out], chip="b200")
    assert out[0] == UNWRITTEN


@pytest.mark.parametrize(
    ("body", "kind", "why"),
    [
        (load(32), "out-of-bounds", "this access would take column 32, but the block holds columns 0-31"),
        (f"{FREE} bar.sync 0; {load()}", "out-of-bounds", "holds no tensor memory"),
        (load(16 << 16), "misaligned", "which is not a multiple of 32"),
        (load(128 << 16), "out-of-bounds", ", of 128"),
        (f"add.u32 %mine, %mine, %t; {load()}", "invalid-operand", "must all give one address"),
        (f"@%leader {load()}", "divergence", "needs the whole warp"),
        (f"{FREE} bar.sync 0;", "invalid-free", "the 32 columns of tensor memory at 0x0 are not"),
        ("add.u32 %base, %base, 16;", "invalid-free", "at 0x10"),
        (ALLOC, "leak", "it still holds columns 32-63"),
        (
            ALLOC.replace("32;", "512;"),
            "deadlock",
            "for 512 columns of tensor memory, but the block holds columns 0-31",
        ),
        ("mov.u32 %r1, 48;" + ALLOC.replace("32;", "%r1;"), "invalid-operand", "a power of two from 32 to 512, not 48"),
        (f"tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; {ALLOC}", "invalid-operand", "after it has run"),
        (f"{product()} {WAIT['phase']}", "deadlock", "mbarrier"),
    ],
)
def test_misuse_is_a_fault_without_the_sanitizer(body, kind, why):
    fault = fault_of(launch, body)
    assert fault.kind == kind
    assert why in str(fault)


def test_a_pair_frees_together():
    """The manual's example of a hang: one block waits at the cluster's barrier first, and the other frees first."""
    free = "tcgen05.dealloc.cta_group::2.sync.aligned.b32 0, 32;"
    body = f""".shared .b32 slot; tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [slot], 32;
    mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 1;
    @%p0 {free} barrier.cluster.arrive; barrier.cluster.wait; @!%p0 {free}"""
    kernel = ptxemu.assemble(kernel_text(body, "", target="sm_100a")).kernel()
    assert "for the other block of the pair" in str(fault_of(kernel, 2, 32, [], cluster=2, chip="b200"))
    assert "an even number of blocks, not 1" in fault_of(kernel, 2, 32, [], chip="b200").message
