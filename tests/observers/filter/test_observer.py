"""The filter passes nothing that the exact sanitizer reports, and does prove what is plainly right."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.observers.filter import planted
from tests.observers.filter.both_ways import SCALE, compare, experience_of

_RANDOMS = st.randoms(use_true_random=True)


def _compare(program, **options):
    kernel = program.kernel()
    return compare(kernel, planted.BLOCKS, program.threads, program.arguments, **options), experience_of(kernel)


def _check(random, bugs, **options):
    program = planted.generate(random)
    found, experience = _compare(program, **options)
    assert found == (True, []), experience.suspicion
    for _ in range(bugs):
        _compare(program.with_bug(random), **options)  # It asserts that both ways end alike.


@settings(max_examples=16 * SCALE)
@given(_RANDOMS, st.sampled_from([1, 2]))
def test_right_programs_are_proved_and_planted_bugs_reported_alike(random, threads):
    _check(random, bugs=6, threads=threads)


@settings(max_examples=2 * SCALE)
@given(_RANDOMS)
def test_so_they_are_in_fused_code(random):
    _check(random, bugs=2, fuse="always")


def test_many_planted_bugs_are_real():
    program = planted.generate(random := Random(0))
    assert sum(bool(_compare(program.with_bug(random))[0].reports) for _ in range(12)) >= 4
