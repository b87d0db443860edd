import pytest

from tests.observers.sanitizer.verdicts import verdict, verdicts, warns

WARP = "shr.u32 %r1, %t, 5; setp.eq.u32 %p0, %r1, 0;"


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_two_pairs_of_warps_need_a_barrier_each(seed):
    assert verdicts("shr.u32 %r1, %t, 6; bar.sync ?, 64;", "1", "%r1", 128, seed=seed) == (("race", 1), None)


def test_groups_may_take_turns_at_one_barrier():
    body = "setp.lt.u32 %p0, %t, 64; @%p0 bar.sync 1, 64; ?\n@!%p0 bar.sync 1, 64;"
    assert verdicts(body, "", "bar.sync 0;", 128) == (("race", 1, 2), None)
    assert verdict(body.replace("?", "@%p0 bar.arrive 2, 128; @!%p0 bar.sync 2, 128;"), 128) is None


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_a_producer_must_not_run_a_phase_ahead(seed):
    body = f"""{WARP} @!%p0 bra CONSUMER; bar.arrive 1, 64; ? bar.arrive 1, 64; ret;
        CONSUMER: bar.sync 1, 64; bar.arrive 2, 64; bar.sync 1, 64;"""
    found, mended = verdicts(body, "", "bar.sync 2, 64;", seed=seed)
    assert found[0] == "race" and mended is None


@pytest.mark.parametrize("first", ["lt", "ge"])
def test_a_group_may_not_borrow_the_barrier_of_the_block(first):
    body = f"setp.{first}.u32 %p0, %t, 64; @%p0 bar.sync ?, 64; bar.sync 0;"
    found, mended = verdicts(body, "0", "1", 128)
    assert found[0] in ("race", "divergence") and mended is None


def test_a_count_of_the_whole_block_agrees_with_none():
    assert verdict(f"{WARP} @%p0 barrier.sync 0, 64; @!%p0 barrier.sync 0;") is None


def test_warps_that_meet_at_different_aligned_barriers():
    assert warns("different instructions", f"{WARP} @%p0 ?.sync 0;\n@!%p0 ?.sync 0;", "bar", "barrier")
