"""Under seeds, strong loads show what the memory model allows, and nothing that it forbids."""

import numpy as np
import pytest

from ptxemu.testing import ScheduleDependence, explore
from tests.kernels import kernel

SEEDS = range(60)


def litmus(*parts):
    """Each warp runs one part with one lane, and then stores %r1 and %r2. x and y are adjacent words."""
    body = """mov.u32 %r1, 0; mov.u32 %r2, 0; rem.u32 %r0, %t, 32; setp.ne.u32 %p0, %r0, 0; @%p0 ret;
        shr.u32 %r0, %t, 5; mov.u32 %r3, %ctaid.x; add.u32 %r0, %r0, %r3; mad.wide.u32 %d0, %r0, 8, %out;"""
    body += "".join(f"setp.eq.u32 %p0, %r0, {index}; @%p0 bra T{index};" for index in range(len(parts)))
    for index, part in enumerate(parts):
        body += f"\nT{index}: {part} st.global.v2.u32 [%d0], {{%r1, %r2}}; ret;"
    return kernel(body.replace("[x]", "[%cells]").replace("[y]", "[%cells+4]"), "out cells")


def results(parts, apart="gpu", seeds=SEEDS, **options):
    test, count, seen = litmus(*parts), len(parts), set()
    shape = (1, 32 * count) if apart == "cta" else (count, 32)
    for seed in seeds:
        out = np.zeros(2 * count, np.uint32)
        cluster = count if apart == "cluster" else None
        test(*shape, [out, np.zeros(2, np.uint32)], seed=seed, cluster=cluster, **options)
        seen.add(tuple(out.tolist()))
    return seen


def put(cell, value=1, semantics="relaxed"):
    return f"st.{semantics}.gpu.u32 [{cell}], {value};"


def get(register, cell, semantics="relaxed"):
    return f"ld.{semantics}.gpu.u32 %r{register}, [{cell}];"


def wait(cell, label="L", semantics="relaxed"):
    return f"{label}: {get(5, cell, semantics)} setp.eq.u32 %p1, %r5, 0; @%p1 bra {label};"


def message(release, acquire):
    return put("x") + release + put("y"), wait("y") + acquire + get(1, "x")


@pytest.mark.parametrize(("apart", "narrower"), [("cta", None), ("cluster", "cta"), ("gpu", "cluster")])
def test_a_message_needs_both_fences_wide_enough(apart, narrower):
    wide, narrow = f"fence.acq_rel.{apart};", f"fence.sc.{narrower};" if narrower else ""
    for release, acquire, values in (wide, wide, {1}), (narrow, wide, {0, 1}), (wide, narrow, {0, 1}):
        assert {each[2] for each in results(message(release, acquire), apart)} == values


def test_release_and_acquire_operations_and_barriers_order_too():
    parts = put("x") + put("y", 1, "release"), wait("y", "L", "acquire") + get(1, "x")
    assert results(parts) == {(0, 0, 1, 0)}
    for apart, barrier in ("cta", "bar.sync 0;"), ("cluster", "barrier.cluster.arrive; barrier.cluster.wait;"):
        assert results((put("x") + barrier, barrier + get(1, "x")), apart) == {(0, 0, 1, 0)}


def test_a_thread_never_goes_back_to_an_older_value():
    seen = {each[2:] for each in results((put("x"), get(1, "x") + get(2, "x")), seeds=range(200))}
    assert seen == {(0, 0), (0, 1), (1, 1)}


def test_store_buffering_needs_sequentially_consistent_fences():
    def both_miss(fence):
        return (0, 0, 0, 0) in results((put("x") + fence + get(1, "y"), put("y") + fence + get(1, "x")))

    assert both_miss("fence.acq_rel.gpu;") and both_miss("fence.sc.cta;") and not both_miss("fence.sc.gpu;")


def test_a_release_passes_on_a_write_that_its_thread_has_only_seen():
    def last_values(fence):
        parts = put("x"), wait("x") + fence + put("y"), wait("y", "M") + fence + get(1, "x")
        return {each[4] for each in results(parts)}

    assert (last_values(""), last_values("fence.acq_rel.gpu;")) == ({0, 1}, {1})


def test_a_wide_load_is_never_torn():
    parts = "st.relaxed.gpu.v2.u32 [x], {1, 2};", "ld.relaxed.gpu.v2.u32 {%r1, %r2}, [x];"
    assert {each[2:] for each in results(parts)} == {(0, 0), (1, 2)}


def test_a_seed_repeats_and_the_sanitizer_changes_nothing():
    parts = message("", "")
    plain = [results(parts, seeds=[seed]) for seed in range(12)]
    assert plain == [results(parts, seeds=[seed], sanitize=True) for seed in range(12)]
    assert results(parts, seeds=[None]) == {(0, 0, 1, 0)}


def test_a_stale_flag_still_carries_its_own_release():
    writer = "st.global.u32 [y], 7;" + put("x", 1, "release")
    parts = writer, wait("x") + put("x", 2), get(1, "x", "acquire") + "setp.eq.u32 %p1, %r1, 1; @%p1 ld.u32 %r2, [y];"
    assert {each[4:] for each in results(parts, sanitize=True)} >= {(1, 7), (2, 0)}


def test_explore_finds_a_missing_fence():
    arguments = [np.zeros(4, np.uint32), np.zeros(2, np.uint32)]
    explore(litmus(*message("membar.gl;", "membar.gl;")), 2, 32, arguments)
    with pytest.raises(ScheduleDependence):
        explore(litmus(*message("", "membar.gl;")), 2, 32, arguments)
