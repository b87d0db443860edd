"""Which launches the filter is tried on."""

import numpy as np
import pytest

import ptxemu
from ptxemu.observers.filter import runner
from tests.kernels import kernel
from tests.observers.filter.both_ways import ending, experience_of

_LOOP = "mov.u32 %r1, 0; AGAIN: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 100000; @%p1 bra AGAIN;"
_OUT = [np.zeros(1, np.uint32)]


def _proofs(launched, blocks=1, mode="auto", **options):
    ending(launched, blocks, 32, _OUT, mode=mode, **options)
    return experience_of(launched).proofs


def test_a_small_launch_goes_straight_to_the_exact_sanitizer_and_a_large_one_does_not():
    assert [_proofs(kernel(""), blocks) for blocks in (100, 400_000)] == [0, 1]


def test_small_launches_add_up():
    looping = kernel(_LOOP)
    assert [_proofs(looping) for _ in range(6)] == [0, 0, 0, 0, 1, 2]


def test_a_kernel_that_was_suspected_is_not_tried_again_soon(monkeypatch):
    tries, run = [], runner.FilteredRunner.run
    monkeypatch.setattr(runner.FilteredRunner, "run", lambda *both: tries.append(1) or run(*both))
    racing = kernel("st.global.u32 [%out], %t;")
    for _ in range(3):
        assert "race" in ending(racing, 400_000, 32, _OUT, mode="auto").reports[0]
    assert len(tries) == 1


@pytest.mark.parametrize("options", [{"seed": 1}, {"max_steps": 999}, {"profile": True}, {"cluster": 2}])
def test_what_counts_steps_or_has_clusters_is_never_filtered(options):
    assert _proofs(kernel(""), 2, "always", **options) == 0


def test_a_wrong_mode_is_refused():
    with pytest.raises(ptxemu.LaunchError, match="PTXEMU_FILTER"):
        _proofs(kernel(""), mode="sometimes")
