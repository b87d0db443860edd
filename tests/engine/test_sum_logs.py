"""Atomic sums of floats on many host threads round as they do in the order of the blocks."""

from unittest import mock

import numpy as np
import pytest

from ptxemu.engine import runner
from ptxemu.launch import shapes
from tests.kernels import fault_of, kernel

BLOCKS = 600
# Each thread has a term of its own in %f0, and in %d1 the address of one of four totals.
START = """mov.u32 %r1, %ctaid.x; mad.lo.u32 %r2, %r1, 32, %t; mad.wide.u32 %d0, %r2, 4, %terms;
    ld.global.f32 %f0, [%d0]; and.b32 %r3, %t, 3; mad.wide.u32 %d1, %r3, 4, %totals;"""
TERMS = (np.random.default_rng(1).standard_normal(32 * BLOCKS) * 10.0 ** (np.arange(32 * BLOCKS) % 7)).astype("f4")


@pytest.fixture
def logs(monkeypatch):
    monkeypatch.setattr(runner, "_FIRST_SLICE_STEPS", 100)
    monkeypatch.setattr(shapes, "usable_cores", lambda: 4)
    with mock.patch.object(runner, "SumLogs", wraps=runner.SumLogs) as spy:
        yield spy


def in_order(terms):
    """The running totals."""
    return np.cumsum(terms.reshape(-1, 4), axis=0, dtype=np.float32)


def launched(body, terms=TERMS):
    terms, totals = terms.copy(), np.zeros(4, np.float32)
    kernel(START + body, "terms totals")(BLOCKS, 32, [terms, totals], threads=4)
    return terms, totals


@pytest.mark.parametrize("fusion", ["never", "always"])
@pytest.mark.parametrize("add", ["red.global.add.f32 [%d1], %f0;", "atom.global.add.f32 %f1, [%d1], %f0;"])
def test_totals_round_as_on_one_thread(logs, monkeypatch, fusion, add):
    monkeypatch.setenv("PTXEMU_FUSE", fusion)
    assert launched(add)[1].tolist() == in_order(TERMS)[-1].tolist()
    assert logs.called


def test_a_batch_may_have_more_sums_than_a_log_holds(logs):
    body = "mov.u32 %r4, 0; again: atom.global.add.f32 %f1, [%d1], %f0; add.u32 %r4, %r4, 1;"
    _, totals = launched(body + "setp.lt.u32 %p0, %r4, 500; @%p0 bra again;")
    assert totals.tolist() == in_order(np.tile(TERMS.reshape(-1, 32), 500))[-1].tolist()
    assert logs.called


def test_a_block_reads_its_own_sums(logs):
    body = "red.global.add.f32 [%d0], %f0; bar.sync 0; ld.global.f32 %f1, [%d0]; red.global.add.f32 [%d1], %f1;"
    terms, totals = launched(body)
    assert (terms.tolist(), totals.tolist()) == ((2 * TERMS).tolist(), in_order(2 * TERMS)[-1].tolist())
    assert logs.called


def test_a_kernel_that_uses_the_old_values_runs_on_one_thread(logs):
    olds, _ = launched("atom.global.add.f32 %f1, [%d1], %f0; st.global.f32 [%d0], %f1;")
    assert olds[4:].tolist() == in_order(TERMS)[:-1].ravel().tolist()
    assert not logs.called


def test_subnormal_terms_are_flushed_and_leave_no_trace(logs):
    terms = np.where(np.arange(TERMS.size) % 97 == 0, np.float32(1e-39), np.float32(2e-38))
    _, totals = launched("red.global.add.f32 [%d1], %f0;", terms)
    assert totals.tolist() == in_order(np.where(terms < 1.2e-38, np.float32(0), terms))[-1].tolist()


def dawdling(block, rounds):
    return f"""setp.eq.u32 %p1, %r1, {block}; selp.u32 %r4, {rounds}, 1, %p1;
        {{ again: sub.u32 %r4, %r4, 1; setp.ne.u32 %p1, %r4, 0; @%p1 bra again; }}"""


@pytest.mark.parametrize("delays", ["", dawdling(195, 10_000_000) + dawdling(200, 500_000)], ids=["even", "uneven"])
def test_a_fault_leaves_the_sums_that_came_before_it(logs, monkeypatch, delays):
    """With the delays, the fault comes while an earlier batch still runs and a later one waits for both."""
    monkeypatch.setenv("PTXEMU_FUSE", "never")
    body = f"red.global.add.f32 [%d1], %f0; {delays} setp.eq.u32 %p0, %r1, 200; @%p0 trap;"
    totals = np.zeros(4, np.float32)
    fault = fault_of(kernel(START + body, "terms totals"), BLOCKS, 32, [TERMS, totals], threads=4)
    assert (fault.kind, fault.block) == ("trap", (200, 0, 0))
    assert totals.tolist() == in_order(TERMS[: 32 * 201])[-1].tolist()
    assert logs.called
