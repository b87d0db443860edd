import ctypes
import time

import pytest

from tests.host.client import INFERRED, NOT_READY, cleared, download, ints, ints_at, kernel, launch, runtime, upload
from tests.host.running import run, under_exec

SPIN = "wait: ld.volatile.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra wait; st.u32 [%p + 4], %r0;"


def test_only_what_is_waited_for_runs(never_quiet):
    def program():
        seen, store = ints_at(pinned := cleared("cudaMallocHost", 16), 4), kernel("st.u32 [%p], 1;")
        blocking, free, waiting = (runtime.get("cudaStreamCreateWithFlags", flags) for flags in (0, 1, 1))
        event = runtime.get("cudaEventCreate")
        launch(store, pinned, stream=blocking)
        launch(store, pinned + 4, stream=free)
        runtime.cudaEventRecord(event, free)
        launch(store, pinned + 8, stream=free)
        runtime.cudaStreamWaitEvent(waiting, event, 0)
        assert list(seen) == [0, 0, 0, 0]
        runtime.cudaStreamSynchronize(0)
        assert list(seen) == [1, 0, 0, 0]
        runtime.cudaStreamSynchronize(waiting)
        assert list(seen) == [1, 1, 0, 0]
        runtime.cudaStreamDestroy(free)
        runtime.cudaDeviceSynchronize()
        assert list(seen) == [1, 1, 1, 0]

    assert run(program) == (0, "")


def test_a_pageable_source_is_copied_at_the_call_and_a_pinned_one_later(never_quiet):
    def program():
        device, pageable, pinned = upload(0, 0), ints(1), ints_at(cleared("cudaMallocHost", 4), 1)
        pinned[0] = 1
        runtime.cudaMemcpyAsync(device, pageable, 4, INFERRED, 0)
        runtime.cudaMemcpyAsync(device + 4, pinned, 4, INFERRED, 0)
        pageable[0] = pinned[0] = 2
        assert download(device, 2) == [1, 2]

    assert run(program) == (0, "")


@under_exec
def test_a_host_that_polls_memory_sees_its_kernel_run():
    pinned = cleared("cudaMallocHost", 4)
    launch(kernel("st.u32 [%p], 1;"), pinned)
    deadline = time.monotonic() + 30
    while not ints_at(pinned, 1)[0]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@under_exec
def test_a_kernel_may_spin_while_the_host_is_not_waiting():
    flags = ints_at(pinned := cleared("cudaMallocHost", 8), 2)
    launch(kernel(SPIN), pinned)
    assert runtime.status("cudaStreamQuery", 0) == NOT_READY
    time.sleep(0.7)
    assert (runtime.status("cudaStreamQuery", 0), runtime.status("cudaGetLastError")) == (NOT_READY, 0)
    flags[0] = 5
    runtime.cudaDeviceSynchronize()
    assert flags[1] == 5


@pytest.mark.parametrize(
    "body", [SPIN, SPIN.replace("wait:", "wait: red.add.u32 [%p + 8], 1;")], ids=["idly", "counting"]
)
def test_a_kernel_may_wait_for_a_later_one_in_another_stream(body):
    def program(body):
        flags, spin, release = upload(0, 0, 0), kernel(body), kernel("st.volatile.u32 [%p], 3;")
        launch(spin, flags, stream=runtime.get("cudaStreamCreate"))
        launch(release, flags, stream=runtime.get("cudaStreamCreate"))
        assert download(flags, 2) == [3, 3]

    assert run(program, body) == (0, "")


def test_a_kernel_that_nothing_can_release_is_a_deadlock():
    def program():
        launch(kernel(SPIN), upload(0, 0))
        assert runtime.status("cudaDeviceSynchronize") == 702

    status, told = run(program)
    assert status == 1 and "fault[deadlock]" in told


@under_exec
def test_a_host_function_runs_in_order_and_may_not_call_cuda():
    value, seen = ints_at(pinned := cleared("cudaMallocHost", 4), 1), []

    @ctypes.CFUNCTYPE(None, ctypes.c_size_t)
    def function(data):
        seen.append((data, value[0], runtime.status("cudaFree", 0)))
        value[0] *= 10

    add = kernel("red.add.u32 [%p], 1;")
    for data in 7, 8:
        launch(add, pinned)
        runtime.cudaLaunchHostFunc(0, function, data)
    runtime.cudaDeviceSynchronize()
    assert seen == [(7, 1, 800), (8, 11, 800)]


def test_each_thread_has_its_own_last_error_and_default_stream(never_quiet):
    def program():
        import threading

        pinned, store, per_thread, errors = cleared("cudaMallocHost", 4), kernel("st.u32 [%p], 1;"), 2, []

        def work():
            launch(store, pinned, stream=per_thread)
            runtime.status("cudaSetDevice", 3)
            errors.append(runtime.status("cudaPeekAtLastError"))

        (thread := threading.Thread(target=work)).start()
        thread.join()
        runtime.cudaStreamSynchronize_ptsz(0)
        assert (errors, runtime.status("cudaGetLastError"), ints_at(pinned, 1)[0]) == ([101], 0, 0)
        runtime.cudaStreamSynchronize(0)
        assert ints_at(pinned, 1)[0] == 1

    assert run(program) == (0, "")


def test_printed_text_keeps_its_place_in_buffered_output(capfd):
    def program():
        declarations = """.extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
            .global .b8 text[3] = {107, 10, 0};"""
        body = """cvta.global.u64 %q0, text; { .param .b64 f; .param .b64 a; .param .b32 r;
            st.param.b64 [f], %q0; st.param.b64 [a], 0; call (r), vprintf, (f, a); }"""
        launch(kernel(body, declarations))
        ctypes.CDLL(None).puts(b"launched")
        runtime.cudaDeviceSynchronize()
        ctypes.CDLL(None).puts(b"done")

    run(program)
    assert capfd.readouterr().out == "launched\nk\ndone\n"
