"""ptxemu as a guest in someone's process: threads, forks, Ctrl-C and the floating-point mode."""

import ctypes
import ctypes.util
import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ptxemu
from ptxemu.assembler import linker
from ptxemu.jit import target
from tests.kernels import kernel, kernel_text
from tests.systems import needs_fork, press_ctrl_c

# Each thread counts up to its index plus a number from memory, and leaves the sum of the counts.
SUMMING = """mov.u32 %r0, 0; mov.u32 %r1, 0;
    mad.wide.u32 %d0, %t, 4, %out; ld.global.u32 %r2, [%d0]; add.u32 %r2, %r2, %t;
    more: add.u32 %r1, %r1, 1; add.u32 %r0, %r0, %r1; setp.lt.u32 %p0, %r1, %r2; @%p0 bra more;
    st.global.u32 [%d0], %r0;"""
MALLOC = ".extern .func (.param .b64 address) malloc(.param .b64 size);"


def check_sums(summing, count):
    out = np.full(64, count, np.uint32)
    summing(1, 64, [out])
    assert out.tolist() == [n * (n + 1) // 2 % 2**32 for n in range(count, count + 64)]


def at_once(work, arguments):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(work, arguments))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("fusion", ["auto", "always"])
def test_threads_launch_one_kernel_while_it_is_being_fused(monkeypatch, fusion):
    monkeypatch.setenv("PTXEMU_FUSE", fusion)
    summing = kernel(SUMMING)
    at_once(lambda count: check_sums(summing, count), range(100_000, 100_012))


def test_threads_assemble_at_once():
    at_once(lambda count: check_sums(kernel(SUMMING), count), range(1, 13))


def test_threads_share_a_heap_without_sharing_blocks():
    module = ptxemu.assemble(
        kernel_text("call (%d1), malloc, (8); mad.wide.u32 %d0, %t, 8, %out; st.u64 [%d0], %d1;", before=MALLOC)
    )
    addresses = np.zeros((16, 256), np.uint64)
    at_once(lambda row: module.kernel()(1, 256, [row]), addresses)
    assert len(np.unique(addresses[addresses != 0])) == addresses.size


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_launches_while_its_parent_does():
    summing = kernel(SUMMING)
    check_sums(summing, 1)
    with ThreadPoolExecutor(1) as pool:
        in_parent = pool.submit(check_sums, summing, 1_000_000)
        (child := multiprocessing.get_context("fork").Process(target=check_sums, args=(summing, 77))).start()
        child.join()
        in_parent.result()
    assert child.exitcode == 0


def test_fewer_threads_do_the_work_if_no_more_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    total = np.zeros(1, np.uint32)
    kernel("red.global.add.u32 [%out], 1;")(20_000, 1, [total])
    assert total[0] == 20_000


@pytest.mark.parametrize("work", ["", "call (%d1), malloc, (8);"], ids=["native", "in Python"])
def test_ctrl_c_stops_an_endless_launch_and_leaves_the_kernel_usable(work, new_device):
    endless = kernel(
        f"""ld.global.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; st.global.u32 [%out + 4], 1; mov.u64 %d0, 0;
        again: {work} add.u64 %d0, %d0, 1; @%p0 bra again; st.global.u64 [%out + 8], %d0;""",
        before=MALLOC,
    )
    out, over = np.zeros(4, np.uint32), threading.Event()

    def interrupt_once_it_runs():
        while not (out[1] or over.wait(0.001)):
            pass
        if out[1]:
            press_ctrl_c()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt_once_it_runs).start()
        with pytest.raises(KeyboardInterrupt):
            endless(4, 32, [out])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        over.set()
        signal.signal(signal.SIGINT, handler)
    out[0] = 1
    endless(4, 32, [out])
    assert out[2] == 1


@pytest.mark.skipif(not (target.is_x86() and sys.platform == "linux"), reason="it edits x86-64 Linux's `fenv_t`")
def test_flush_to_zero_and_the_rounding_mode_change_no_result():
    """The literals are a subnormal, and one that rounds up to the nearest f32."""
    text = kernel_text(
        """ld.global.f32 %f0, [%out]; add.f32 %f0, %f0, %f0; mov.f32 %f1, 1e-40; mov.f32 %f2, 0.1;
        ld.param.f32 %f3, [scalar]; st.global.v4.f32 [%out], {%f0, %f1, %f2, %f3};"""
    ).replace(".param .u64 out", ".param .u64 out, .param .f32 scalar")
    out = np.array([3, 0, 0, 0], np.uint32)
    expected = [6, *np.array([1e-40, 0.1, 1e-41], np.float32).view(np.uint32).tolist()]

    libm, mxcsr = ctypes.CDLL(ctypes.util.find_library("m")), 7
    usual, odd, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libm.fegetenv(usual)
    odd[:] = usual
    odd[mxcsr] |= 0xE040  # flush to zero, round toward zero, and read subnormals as zero
    libm.fesetenv(odd)
    try:
        ptxemu.assemble(text).kernel()(1, 1, [out, 1e-41])
        libm.fegetenv(after)
    finally:
        libm.fesetenv(usual)
    assert out.tolist() == expected
    assert after[mxcsr] >> 6 == odd[mxcsr] >> 6


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_first_launch_can_launch(monkeypatch):
    linking, link = threading.Event(), linker.link

    def link_slowly(*arguments, **options):
        if not linking.is_set():
            linking.set()
            time.sleep(0.2)
        return link(*arguments, **options)

    first, second = kernel(SUMMING), kernel(SUMMING)
    monkeypatch.setattr(linker, "link", link_slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_sums, first, 1)
        linking.wait()
        child = multiprocessing.get_context("fork").Process(target=check_sums, args=(second, 1), daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0
