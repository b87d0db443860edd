import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import random_programs
from tests.kernels import fault_of, per_thread

ALL = 2**32 - 1
ODD = "and.b32 %r9, %t, 1; setp.ne.u32 %p9, %r9, 0;"


@settings(max_examples=20)
@given(st.randoms(use_true_random=True), st.sampled_from([1, 32, 45]), st.none() | st.integers(0, 9))
def test_every_lane_of_a_random_program_matches_a_thread_that_runs_alone(random, threads, seed):
    program = random_programs.generate(random)
    inputs = np.random.default_rng(threads).integers(0, 1 << 32, (2 * threads, random_programs.VARIABLES))
    assert program.run(inputs, blocks=2, seed=seed) == program.expected(inputs), program.text


def test_lanes_part_at_a_branch_and_meet_after_it():
    branch = ODD + "@%p9 bra odd; activemask.b32 %r1; bra end; odd: activemask.b32 %r1; end: activemask.b32 %r2;"
    assert per_thread(f"{branch} mov.u32 %r0, %r1;") == [0x55555555, 0xAAAAAAAA] * 16
    assert per_thread(f"{branch} mov.u32 %r0, %r2;") == [ALL] * 32


def test_lanes_meet_after_a_loop_that_outlasts_a_turn():
    body = "mul.lo.u32 %r1, %t, 200; top: sub.u32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra top;"
    assert per_thread(f"{body} activemask.b32 %r0;") == [ALL] * 32


def test_an_early_exit_does_not_keep_the_others_apart():
    body = ODD + "@%p9 bra end; setp.eq.u32 %p0, %t, 2; @%p0 exit; end: activemask.b32 %r0;"
    assert per_thread(body, 4) == [0b1011, 0b1011, 0, 0b1011]


def test_branches_nest_deeper_than_the_stack_of_joins():
    function = """.func (.reg .u32 d) depth(.reg .u32 n) { .reg .pred p; mov.u32 d, 0; setp.eq.u32 p, n, 0;
        @p bra end; sub.u32 n, n, 1; call (d), depth, (n); add.u32 d, d, 1; end: ret; }"""
    body = "mul.lo.u32 %r1, %t, 9; call (%r0), depth, (%r1);"
    assert per_thread(body, before=function) == [9 * t for t in range(32)]


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("space", ["shared", "global"])
def test_a_lock_passes_between_the_lanes_of_a_warp(space, seed):
    body = f"""st.{space}.u32 [lock], 0; st.{space}.u32 [count], 0; bar.sync 0;
        spin: atom.{space}.cas.b32 %r1, [lock], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.{space}.u32 %r0, [count]; add.u32 %r1, %r0, 1; st.{space}.u32 [count], %r1;
        atom.{space}.exch.b32 _, [lock], 0;
    """
    assert sorted(per_thread(body, 70, before=f".{space} .u32 lock, count;", seed=seed)) == list(range(70))


def test_each_lane_may_wait_for_a_later_one():
    body = """.shared .u32 done; st.shared.u32 [done], 0; bar.warp.sync -1; sub.u32 %r1, 31, %t;
        spin: ld.volatile.shared.u32 %r0, [done]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra spin;
        red.shared.add.u32 [done], 1;"""
    assert per_thread(body) == list(range(31, -1, -1))


def test_shuffles_in_different_branches_meet():
    body = f"""{ODD} add.u32 %r1, %t, 100; @%p9 bra odd;
        shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bra end;
        odd: shfl.sync.idx.b32 %r0, %r1, 2, 31, -1; end:"""
    assert per_thread(body, 6) == [101, 2, 103, 2, 105, 2]


def test_a_vote_meets_lanes_that_are_inside_a_call():
    function = ".func (.reg .b32 d) ballot() { .reg .pred p; setp.eq.u32 p, 0, 0; vote.sync.ballot.b32 d, p, -1; }"
    body = f"{ODD} @%p9 call (%r0), ballot; setp.eq.u32 %p0, %t, 0; @!%p9 vote.sync.ballot.b32 %r0, %p0, -1;"
    assert per_thread(body, 4, before=function) == [0b1011] * 4


def test_a_meeting_stops_waiting_for_lanes_that_exit():
    body = f"{ODD} @%p9 bra late; redux.sync.add.u32 %r0, %t, -1; bra end; late: nanosleep.u32 1; exit; end:"
    assert per_thread(body, 6) == [6, 0] * 3


def test_an_index_past_a_branch_table_is_a_fault():
    fault = fault_of(per_thread, "table: .branchtargets a, b; brx.idx %t, table; a: b:", 4)
    assert (fault.kind, fault.lanes) == ("invalid-operand", (2, 3))


@pytest.mark.parametrize(("sync", "masks"), [("", {0xFFFFFFFF, 0x55555555}), ("bar.warp.sync -1;", {0xFFFFFFFF})])
def test_some_seeds_leave_a_warp_split_until_it_synchronizes(sync, masks):
    body = f"""and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra JOIN; add.u32 %r1, %r1, 1;
        JOIN: {sync} activemask.b32 %r0;"""
    assert {per_thread(body, seed=seed)[0] for seed in range(40)} == masks
    assert per_thread(body)[0] == 0xFFFFFFFF
