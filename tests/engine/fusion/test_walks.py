"""Lanes that part, and calls, within a region."""

import random
import re
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from ptxemu.engine.fusion import fuser
from tests.engine.fusion.tangled import tangled_kernel
from tests.engine.fusion.test_regions import fusing
from tests.kernels import kernel


def outcome(launch, block, mode, words=0, **options):
    """Of the second launch, since a warp leaves its region for the first call that it ever makes."""
    for _ in range(2):
        out, message = np.zeros(words or block, np.uint32), None
        try:
            with fusing(mode):
                launch(1, block, [out], **options)
        except ptxemu.KernelFault as fault:
            message = re.sub("0x\\w+", "", str(fault))
    return message, out.tolist()


@settings(max_examples=3)
@given(st.integers(0, 1 << 30), st.sampled_from([32, 64, 50]))
def test_lanes_run_in_the_schedulers_order(seed, block):
    launch = tangled_kernel(random.Random(seed))
    assert outcome(launch, block, "always") == outcome(launch, block, "never")


def taught_at_random(seed):
    """Regions then lack some segments, and make no guesses at some instructions."""
    rng = random.Random(seed)
    visited = {(pc, version) for pc in range(3000) for version in range(2) if rng.random() < 0.85}
    lessons = fuser.Lessons(visited, {pc for pc in range(3000) if rng.random() < 0.2})
    return mock.patch.object(fuser, "Lessons", return_value=lessons)


@settings(max_examples=2)
@given(st.integers(0, 1 << 30))
def test_no_lesson_changes_a_result(seed):
    launch = tangled_kernel(random.Random(seed))
    with taught_at_random(seed):
        assert outcome(launch, 64, "always") == outcome(launch, 64, "never")


@settings(max_examples=10)
@given(st.integers(0, 1 << 30))
def test_interleaved_local_memory_holds_what_flat_memory_does(seed):
    launch = tangled_kernel(random.Random(seed))
    assert outcome(launch, 50, "never") == outcome(launch, 50, "never", profile=True)


def test_a_value_set_between_two_branches_with_one_join_is_kept():
    launch = kernel(
        """mov.u32 %r0, 1; and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra done;
        mov.u32 %r0, 2; and.b32 %r1, %t, 2; setp.eq.u32 %p0, %r1, 0; @%p0 bra other;
        mov.u32 %r1, 10; bra done; other: mov.u32 %r1, 20;
        done: add.u32 %r0, %r0, %r1; mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %r0;"""
    )
    assert outcome(launch, 32, "always")[1] == [1, 22, 1, 12] * 8


def test_a_fault_in_an_inlined_call_names_its_callers():
    before = """.func inner(.param .b64 p) { .reg .b64 %a; ld.param.b64 %a, [p];
        st.global.u32 [%a+400], 1; }
        .func outer(.reg .b64 %p) {
        call inner, (%p); }
    """
    body = "mad.wide.u32 %d0, %t, 4, %out; again: setp.lt.u32 %p0, %t, 5; @%p0 bra over;\ncall outer, (%d0);"
    launch = kernel(f"{body} over: add.u64 %d0, %d0, 128; bra again;", before=before)
    messages = [outcome(launch, 32, mode, words=200)[0] for mode in ("always", "never")]
    assert "called from line 4 in outer" in messages[0]
    assert messages[0] == messages[1]


def test_parting_calling_and_looping_need_only_one_region():
    before = """.func (.param .b32 y) half(.param .b32 x) { .reg .b32 %a; .reg .pred %odd;
        ld.param.b32 %a, [x]; and.b32 %a, %a, 1; setp.eq.u32 %odd, %a, 1; ld.param.b32 %a, [x];
        @%odd bra up; shr.u32 %a, %a, 1; bra end; up: mad.lo.u32 %a, %a, 3, 1; end: st.param.b32 [y], %a; }"""
    launch = kernel(
        """add.u32 %r1, %t, 2; mov.u32 %r0, 0;
        again: call (%r1), half, (%r1); add.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r1, 1; @%p0 bra again;
        mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %r0;""",
        before=before,
    )
    outcome(launch, 32, "never")  # It leaves a frame for the call.
    with mock.patch.object(fuser, "draft_region", wraps=fuser.draft_region) as drafts:
        assert outcome(launch, 32, "always")[1][:8] == [1, 7, 2, 5, 8, 16, 3, 19]
    assert drafts.call_count == 1


def test_a_barrier_in_an_inlined_call_keeps_the_callers_registers():
    launch = kernel(
        "mad.lo.u32 %r0, %t, 3, 5; call meet; mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %r0;",
        before=".func meet() { bar.sync 0; }",
    )
    assert outcome(launch, 64, "always") == (None, list(range(5, 197, 3)))
