"""A launch that is taken back and run again looks like one launch."""

import signal
import threading

import numpy as np
import pytest

import ptxemu
from ptxemu.observers.filter import observer
from ptxemu.observers.filter.runtime import allocations
from tests.kernels import kernel
from tests.observers.filter.both_ways import compare, ending, experience_of

_OWN = "mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 64, %t; mad.wide.u32 %d1, %r1, 4, %out;"
_INCREMENT = _OWN + "ld.global.u32 %r2, [%d1]; add.u32 %r2, %r2, 1; st.global.u32 [%d1], %r2;"
_LAST_BLOCK = "mov.u32 %r3, %ctaid.x; mov.u32 %r4, %nctaid.x; sub.u32 %r4, %r4, 1; setp.eq.u32 %p1, %r3, %r4;"
_WARNING = _LAST_BLOCK + ".shared .b32 same; @%p1 st.shared.u32 [same], 1;"
_PRINTF = ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v); .global .b8 text[3] = {104, 10, 0};"


def _counting(blocks):
    return lambda: [np.arange(blocks * 64, dtype=np.uint32)]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_rerun_starts_from_the_arrays_as_they_were(threads):
    blocks = 20_000  # The saved range has to grow.
    found = compare(kernel(_INCREMENT + _WARNING), blocks, 64, _counting(blocks), threads=threads)
    assert not found.is_proved
    assert len(found.reports) == 1


def test_so_it_does_when_the_range_grows_downwards():
    backwards = _INCREMENT.replace("mov.u32 %r1, %ctaid.x;", "mov.u32 %r1, %ctaid.x; sub.u32 %r1, 9999, %r1;")
    assert compare(kernel(backwards), 10_000, 64, _counting(10_000)).is_proved
    assert not compare(kernel(backwards + _WARNING), 10_000, 64, _counting(10_000)).is_proved


def test_module_variables_and_atomics_count_once():
    module = ptxemu.assemble(
        ".version 8.0 .target sm_80 .address_size 64 .global .u32 total; .visible .entry k() {"
        f".reg .b32 %r<9>; .reg .pred %p1; red.global.add.u32 [total], 1; {_WARNING} }}"
    )
    assert ending(module.kernel(), 5, 64, [], mode="always").reports
    assert module.variable("total", np.uint32).item() == 5 * 64


@pytest.mark.parametrize("ends_with", ["", _WARNING])
def test_sums_of_floats_on_several_threads_have_the_bits_of_one(ends_with):
    add = kernel(_OWN + "cvt.rn.f32.u32 %f1, %r1; sqrt.rn.f32 %f1, %f1; red.global.add.f32 [%out], %f1;" + ends_with)
    assert compare(add, 20_000, 64, lambda: [np.zeros(1, np.float32)], threads=3).is_proved == (not ends_with)


def test_output_comes_once():
    prints = _INCREMENT + _LAST_BLOCK + "cvta.global.u64 %d2, text; @%p1 call (%r5), vprintf, (%d2, 0);"
    printer = kernel(prints, before=_PRINTF)
    assert ending(printer, 3, 64, _counting(3)(), mode="always").stdout == "h\n" * 64
    assert compare(printer, 3, 64, _counting(3)) == (False, [])


def test_a_call_that_no_thread_makes_is_no_obstacle():
    never = _INCREMENT + "setp.eq.u32 %p1, %t, 99; cvta.global.u64 %d2, text; @%p1 call (%r5), vprintf, (%d2, 0);"
    assert compare(kernel(never, before=_PRINTF), 3, 64, _counting(3)).is_proved


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("ends_with", ["", _WARNING])
def test_what_is_written_of_an_empty_array_is_recorded_alike(start, ends_with):
    """Even what is written with the very pattern of unwritten memory."""
    odd = _OWN + "and.b32 %r2, %t, 1; setp.eq.u32 %p2, %r2, 1; @%p2 st.global.u32 [%d1], 0x7FF77FF7;"
    found = compare(kernel(odd + ends_with), 2, 64, lambda: [ptxemu.empty(200, np.uint32)[start:]])
    assert found.is_proved == (not ends_with)


def test_a_later_launch_reads_only_what_an_earlier_one_wrote():
    out = ptxemu.empty(128, np.uint32)
    ending(kernel(_OWN + "st.global.u32 [%d1], %t;"), 1, 64, [out], mode="always")
    reader = kernel(_INCREMENT)
    assert not ending(reader, 1, 64, [out], mode="always").reports
    assert experience_of(reader).proofs == 1
    assert "uninitialized" in ending(reader, 2, 64, [out], mode="always").reports[0]


def test_a_fault_that_needs_no_sanitizer_yields_to_the_one_that_caused_it():
    wild = kernel("ld.global.u32 %r1, [%out]; mad.wide.u32 %d1, %r1, 4, %out; st.global.u32 [%d1], 0;")
    assert "uninitialized" in compare(wild, 1, 1, lambda: [ptxemu.empty(4, np.uint32)]).reports[0]
    assert "out-of-bounds" in compare(wild, 1, 1, lambda: [np.full(4, 9, np.uint32)]).reports[0]


def test_views_that_overlap_are_left_to_the_exact_sanitizer():
    """Arguments that overlap are one allocation, but a saved pointer may lead to another view."""
    whole, saved = np.arange(200, dtype=np.uint32), np.zeros(1, np.uint64)
    kernel("st.global.u64 [%out], %view;", "out view")(1, 1, [saved, whole[64:]])

    def arguments():
        whole[:] = range(200)
        return [whole[:128], saved]

    through = "ld.global.u64 %d2, [%saved]; mad.wide.u32 %d2, %r1, 4, %d2; st.global.u32 [%d2], %r2;"
    copy = kernel(_INCREMENT + through, "out saved")
    assert not compare(copy, 2, 64, arguments).is_proved
    assert "share memory" in experience_of(copy).suspicion


def test_stamps_that_show_fewer_claims_than_were_made_mean_a_run_on_one_thread(monkeypatch):
    counts = []
    monkeypatch.setattr(observer, "claims_shown", lambda stamps: counts.append(stamps.size) or 0)
    assert compare(kernel(_INCREMENT), 20_000, 64, _counting(20_000), threads=2).is_proved
    assert counts == [20_000 * 64]


def test_threads_that_keep_apart_need_no_second_run(monkeypatch):
    runs, start = [], observer.RunFilter.start
    monkeypatch.setattr(observer.RunFilter, "start", lambda *both: runs.append(1) or start(*both))
    increment = kernel(_INCREMENT)
    for expected in 2, 3:  # The first launch learns that the array is written too.
        ending(increment, 20_000, 64, _counting(20_000)(), mode="always", threads=2)
        assert len(runs) == expected


def test_ctrl_c_waits_until_everything_is_restored(monkeypatch):
    restore = allocations.Allocations.restore
    monkeypatch.setattr(
        allocations.Allocations, "restore", lambda self: signal.raise_signal(signal.SIGINT) or restore(self)
    )
    (out,) = _counting(3)()
    with pytest.raises(KeyboardInterrupt):
        ending(kernel(_OWN + "st.global.u32 [%d1], 0;" + _WARNING), 3, 64, [out], mode="always")
    assert out.tolist() == list(range(3 * 64))


def test_what_another_thread_writes_meanwhile_is_not_taken_back(monkeypatch):
    restore, out = allocations.Allocations.restore, np.zeros(4 * 64, np.uint32)
    monkeypatch.setattr(allocations.Allocations, "restore", lambda self: out[3 * 64 :].fill(7) or restore(self))
    ending(kernel(_INCREMENT + _WARNING), 3, 64, [out], mode="always")
    assert out.tolist() == [1] * (3 * 64) + [7] * 64


def test_nor_are_the_atomics_of_another_threads_launch(monkeypatch):
    add, total = "red.global.add.u32 [%out], 1;", np.zeros(1, np.uint32)
    other, restore = threading.Thread(target=kernel(add), args=(1, 32, [total])), allocations.Allocations.restore
    kernel(add)(1, 32, [total.copy()])  # Compiled, it would be done well within the wait.
    monkeypatch.setattr(
        allocations.Allocations, "restore", lambda self: other.start() or other.join(0.2) or restore(self)
    )
    ending(kernel(add + _WARNING), 3, 64, [total], mode="always")
    other.join()
    assert total.item() == 3 * 64 + 32


def test_a_block_that_has_run_out_of_times_is_suspected_and_not_misjudged(monkeypatch):
    from ptxemu.observers.filter.runtime import ledgers

    swap = _INCREMENT + "bar.sync 0; xor.b32 %r1, %r1, 32; mad.wide.u32 %d1, %r1, 4, %out; st.global.u32 [%d1], %t;"
    assert compare(kernel(swap), 2, 64, _counting(2)).is_proved
    monkeypatch.setattr(ledgers, "span_of", lambda grid, block: ledgers.tick_of(block))
    assert compare(kernel(swap), 2, 64, _counting(2)) == (False, [])
