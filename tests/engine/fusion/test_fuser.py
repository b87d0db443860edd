from unittest import mock

import numpy as np
import pytest

import ptxemu
from ptxemu.engine.fusion import fuser
from tests.kernels import kernel

COUNT_UP = """
    cvt.u32.u64 %r2, %rounds; mov.u32 %r1, 0;
    again: add.u32 %r1, %r1, %t; sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra again;
    mad.wide.u32 %d1, %t, 4, %out; st.global.u32 [%d1], %r1;"""


@pytest.fixture
def drafts(monkeypatch):
    monkeypatch.delenv("PTXEMU_FUSE", raising=False)
    with mock.patch.object(fuser, "draft_region", wraps=fuser.draft_region) as spy:
        yield spy


def count_up(launch, rounds, **options):
    out = np.zeros(32, np.uint32)
    launch(1, 32, [out, rounds], **options)
    assert out.tolist() == [thread * rounds for thread in range(32)]


def test_a_short_launch_is_not_fused(drafts):
    count_up(kernel(COUNT_UP, "out rounds"), 1000)
    assert not drafts.called


def test_a_long_launch_is_fused_on_the_way(drafts):
    count_up(kernel(COUNT_UP, "out rounds"), 3_000_000)
    assert drafts.called


def test_short_launches_add_up(drafts):
    launch = kernel(COUNT_UP, "out rounds")
    for _ in range(600):
        count_up(launch, 1000)
    assert drafts.called


def test_a_launch_that_counts_its_steps_is_never_fused(drafts):
    count_up(kernel(COUNT_UP, "out rounds"), 1_000_000, max_steps=10**9)
    assert not drafts.called


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("PTXEMU_FUSE", "sometimes")
    with pytest.raises(ptxemu.LaunchError, match="PTXEMU_FUSE"):
        count_up(kernel(COUNT_UP, "out rounds"), 1)
