import itertools
import uuid
from unittest import mock

import numpy as np
import pytest

import ptxemu
from ptxemu.engine import crew, runner
from ptxemu.engine.fusion import fuser, time_sheet
from ptxemu.jit import memos
from ptxemu.jit.background import BackgroundJob
from tests.kernels import kernel

COUNT_UP = """
    cvt.u32.u64 %r2, %rounds; mov.u32 %r1, 0;
    again: add.u32 %r1, %r1, %t; sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra again;
    mad.wide.u32 %d1, %t, 4, %out; st.global.u32 [%d1], %r1;"""


@pytest.fixture
def drafts(monkeypatch):
    """Spies on the emitting of regions, which no earlier test has left behind. Each slice seems to take 10 ms."""
    monkeypatch.delenv("PTXEMU_FUSE", raising=False)
    monkeypatch.setattr(memos, "edition", mock.Mock(return_value=uuid.uuid4().hex))
    clock = mock.Mock(perf_counter=itertools.count(step=0.01).__next__)
    monkeypatch.setattr(runner, "time", clock)
    monkeypatch.setattr(crew, "time", clock)
    monkeypatch.setattr(BackgroundJob, "is_done", True)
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
    count_up(kernel(COUNT_UP, "out rounds"), 100_000)
    assert drafts.called


def test_short_launches_add_up(drafts):
    launch = kernel(COUNT_UP, "out rounds")
    for _ in range(20):
        count_up(launch, 1000)
    assert drafts.called


def test_segments_that_follow_each_other_share_one_region(drafts):
    hops = " ".join(f"bra L{n}; L{n}: add.u32 %r1, %r1, 0;" for n in range(12))
    count_up(kernel(COUNT_UP.replace("again:", f"again: {hops}"), "out rounds"), 50_000)
    assert drafts.call_count == 1


def test_a_kernel_that_was_fused_before_starts_with_its_regions(drafts):
    count_up(kernel(COUNT_UP, "out rounds"), 100_000)
    drafts.reset_mock()
    with mock.patch.object(fuser.Gates, "open", autospec=True, side_effect=fuser.Gates.open) as opened:
        count_up(kernel(COUNT_UP, "out rounds"), 10_000)
    assert opened.called
    assert not drafts.called


@pytest.mark.parametrize(
    ("change", "block"), [(("%r2, 1;", "%r2, 2;"), 32), (("add.", "sub."), 32), (("", ""), (4, 8))]
)
def test_another_kernel_or_block_shape_does_not_get_those_regions(drafts, change, block):
    count_up(kernel(COUNT_UP, "out rounds"), 100_000)
    drafts.reset_mock()
    kernel(COUNT_UP.replace(*change), "out rounds")(1, block, [np.zeros(32, np.uint32), 200_000])
    assert drafts.called


def test_a_launch_that_counts_its_steps_is_never_fused(drafts):
    count_up(kernel(COUNT_UP, "out rounds"), 100_000, max_steps=10**9)
    assert not drafts.called


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("PTXEMU_FUSE", "sometimes")
    with pytest.raises(ptxemu.LaunchError, match="PTXEMU_FUSE"):
        count_up(kernel(COUNT_UP, "out rounds"), 1)


def test_a_guess_that_keeps_failing_is_dropped(drafts):
    launch = kernel(COUNT_UP.replace("again:", "again: sub.s32 %r3, %t, %r2; shr.s32 %r4, %r3, 31;"), "out rounds")
    with mock.patch.object(time_sheet, "_LET_DOWN_SECONDS", 1e-3):
        count_up(launch, 200_000)
    planner = drafts.call_args.args[0]
    assert [planner.program.instructions[pc].form.opcode for pc in planner.lessons.let_downs] == ["shr"]


def test_a_factor_of_the_thread_index_is_a_constant_until_it_changes(drafts):
    launch = kernel(f"cvt.u32.u64 %r3, %pitch; mul.lo.u32 %r4, %t, %r3; {COUNT_UP}", "out rounds pitch")
    for pitch, guessed in (7, [7]), (7, [7]), (9, []), (7, []):
        launch(1, 32, [np.zeros(32, np.uint32), 50_000, pitch])
        assert list(drafts.call_args.args[0].lessons.pitches.values()) == guessed
