import ctypes
import time

import pytest

from ptxemu.host.core.listeners import Listener, Reporter
from ptxemu.host.tools.sanitizer.order import moment_of
from ptxemu.host.tools.toolkit import Toolkit
from ptxemu.launch.preparation import Options
from tests.host.client import (
    HEADER,
    INFERRED,
    arguments,
    download,
    driver,
    ints,
    kernel,
    kernel_node,
    launch,
    packed,
    runtime,
    upload,
    words,
)
from tests.host.running import run
from tests.host.tools.sanitizing import sanitized

OWN_WORD = "mov.u32 %r0, %tid.x; mad.wide.u32 %q0, %r0, 4, %p;"
WRITE, READ = OWN_WORD + "st.global.u32 [%q0], 1;", OWN_WORD + "ld.global.u32 %r1, [%q0];"
EVERY_OTHER_BYTE = "mov.u32 %r0, %tid.x; mad.wide.u32 %q0, %r0, 2, %p; st.u8 [%q0], 1;"
ADD, BLOCKS_ADD = "red.global.add.u32 [%p], 1;", "red.cta.global.add.u32 [%p], 1;"
WAIT, ADMIT = "griddepcontrol.wait;", "griddepcontrol.launch_dependents;"


def two_kernels(first, second, offset):
    data = upload(*[0] * 128)
    for body, address in (first, data), (second, data + offset):
        assert launch(kernel(body), address, block=32, stream=runtime.get("cudaStreamCreate")) == 0


@pytest.mark.parametrize(
    ("first", "second", "offset", "races"),
    [
        (WRITE, READ, 0, True),
        (READ, WRITE, 0, True),
        (WRITE, WRITE, 124, True),
        (WRITE, WRITE, 128, False),
        (READ, READ, 0, False),
        (EVERY_OTHER_BYTE, EVERY_OTHER_BYTE, 1, False),
        (EVERY_OTHER_BYTE, EVERY_OTHER_BYTE, 62, True),
        (ADD, ADD, 0, False),
        (ADD, READ, 0, True),
        (BLOCKS_ADD, BLOCKS_ADD, 0, True),
    ],
)
def test_kernels_in_two_streams_race_on_a_byte_that_one_writes(first, second, offset, races):
    assert sanitized(two_kernels, first, second, offset).kinds == ["race"] * races


def test_a_report_has_both_lines_and_both_calls():
    told = sanitized(two_kernels, WRITE, READ, 8).told
    assert "this read of global memory races with a write in another stream" in told
    assert "ld.global.u32" in told and "st.global.u32" in told
    assert told.count("kernel `k`, launched by `cudaLaunchKernel`") == 2
    assert "offset 8 of the 512-byte buffer from `cudaMalloc`" in told


def test_a_race_can_be_left_out_by_its_kind_or_its_line():
    assert sanitized(two_kernels, WRITE, "\n" + READ, 0, kinds=["uninitialized"]).kinds == []
    for line, races in (7, False), (8, False), (9, True):
        assert sanitized(two_kernels, WRITE, "\n" + READ, 0, ignore_lines=[line]).kinds == ["race"] * races


ORDERS = {
    "runtime.cudaEventRecord(event, a); runtime.cudaStreamWaitEvent(b, event, 0)": True,
    "runtime.cudaStreamWaitEvent(b, event, 0); runtime.cudaEventRecord(event, a)": False,
    "runtime.cudaEventRecord(event, b); runtime.cudaStreamWaitEvent(b, event, 0)": False,
    "runtime.cudaStreamSynchronize(a)": True,
    "runtime.cudaStreamSynchronize(b)": False,
    "runtime.cudaDeviceSynchronize()": True,
    "runtime.cudaEventRecord(event, a); runtime.cudaEventSynchronize(event)": True,
    "runtime.cudaEventRecord(event, 0)": True,
    "while runtime.status('cudaStreamQuery', a): pass": True,
    "runtime.status('cudaStreamQuery', a)": False,
    "time.sleep(0.3)": False,
    "runtime.cudaStreamDestroy(a)": False,
}


@pytest.mark.parametrize(("between", "orders"), ORDERS.items())
def test_what_orders_two_streams(between, orders):
    def program(between):
        data, event = upload(0), runtime.get("cudaEventCreate")
        a, b = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate")
        code = compile(between, "between", "exec")
        runtime.cudaMemsetAsync(data, 1, 4, a)
        exec(code, globals(), {"a": a, "b": b, "event": event})
        runtime.cudaMemsetAsync(data + 3, 2, 1, b)

    assert sanitized(program, between).kinds == ["race"] * (not orders)


@pytest.mark.parametrize("flags", [0, 1])
def test_the_default_stream_waits_only_for_blocking_streams(flags):
    def program(flags):
        data = upload(0)
        launch(kernel(WRITE), data, stream=runtime.get("cudaStreamCreateWithFlags", flags))
        download(data, 1)

    found = sanitized(program, flags)
    assert found.kinds == ["race"] * flags and ("non-blocking" in found.told) == flags


def test_an_old_write_is_not_hidden_by_later_ones_elsewhere():
    def program():
        data, event = upload(*[0] * 100), runtime.get("cudaEventCreate")
        a, b = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate")
        for index in range(100):
            runtime.cudaMemsetAsync(data + 4 * index, 1, 4, a)
            if index == 9:
                runtime.cudaEventRecord(event, a)
        runtime.cudaStreamWaitEvent(b, event, 0)
        runtime.cudaMemsetAsync(data, 2, 44, b)

    assert "offset 40 of" in sanitized(program).told


@pytest.mark.parametrize(("column", "races"), [(8, False), (7, True)])
def test_rows_are_exact_too(column, races):
    def program(column):
        data = upload(*[0] * 16)
        for start in 0, column:
            runtime.cudaMemset2DAsync(data + start, 16, 1, 8, 4, runtime.get("cudaStreamCreate"))

    assert sanitized(program, column).kinds == ["race"] * races


@pytest.mark.parametrize("waits", [False, True])
def test_host_threads_have_default_streams_of_their_own(waits):
    def program(waits):
        import threading

        def work():
            runtime.cudaMemsetAsync(data, 1, 4, 2)
            if waits:
                runtime.cudaStreamSynchronize(2)

        data = upload(0)
        for thread in threading.Thread(target=work), threading.Thread(target=work):
            thread.start()
            thread.join()
            time.sleep(0.05)

    assert sanitized(program, waits).kinds == ["race"] * (not waits)


def test_a_constant_races_with_a_copy_to_it():
    def program():
        text = HEADER + ".const .u32 c; .entry k(.param .u64 p) { .reg .u32 %r; ld.const.u32 %r, [c]; ret; }"
        runtime.cudaSetDevice(0)
        module = driver.get("cuModuleLoadData", text)
        launch(driver.get("cuModuleGetFunction", module, "k"), stream=runtime.get("cudaStreamCreate"))
        address = driver.get("cuModuleGetGlobal_v2", None, module, "c")
        runtime.cudaMemcpyAsync(address, ints(1), 4, INFERRED, runtime.get("cudaStreamCreate"))

    assert sanitized(program).kinds == ["race"]


@pytest.mark.parametrize("reader_is_first", [False, True])
@pytest.mark.parametrize(("semantics", "races"), [("release", False), ("relaxed", True)])
def test_kernels_can_order_themselves_through_a_flag(reader_is_first, semantics, races):
    writer = f"st.global.u32 [%p + 4], 7; st.{semantics}.gpu.global.u32 [%p], 1;"
    reader = "AGAIN: ld.acquire.gpu.global.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra AGAIN; ld.u32 %r1, [%p + 4];"

    def program(*bodies):
        data = upload(0, 0)
        for function in [kernel(body) for body in bodies]:
            launch(function, data, stream=runtime.get("cudaStreamCreate"))
        runtime.cudaDeviceSynchronize()

    bodies = (reader, writer) if reader_is_first else (writer, reader)
    assert sanitized(program, *bodies).kinds == ["race"] * races


ONE_WARP_WAITS = f"mov.u32 %r2, %tid.x; setp.lt.u32 %c, %r2, 32; @%c {WAIT}"


@pytest.mark.parametrize(
    ("bodies", "races"),
    [
        ([ADMIT + WRITE, READ + WAIT], True),
        ([WRITE, READ], True),
        ([ADMIT + WRITE, WAIT + READ], False),
        ([ADMIT + READ, READ + WAIT], False),
        ([ADMIT + READ, WRITE + WAIT], True),
        ([READ, WRITE + WAIT], False),
        ([WRITE, ONE_WARP_WAITS + READ], True),
        ([WRITE, ONE_WARP_WAITS + "bar.sync 0;" + READ], False),
        ([WRITE, WAIT + ADMIT, READ + WAIT], False),
        ([WRITE, ADMIT + WAIT, READ + WAIT], True),
        ([WRITE, ADMIT + WAIT, WAIT + READ], False),
    ],
)
def test_a_dependent_launch_follows_the_one_before_only_once_it_has_waited(bodies, races):
    def program(bodies):
        data, overlap = upload(*[0] * 64), packed("<i4xi60x", 6, 1)
        config = packed("<6I3QI4x", 1, 1, 1, 64, 1, 1, 0, 0, ctypes.addressof(overlap), 1)
        for body in bodies:
            runtime.cudaLaunchKernelExC(config, kernel(body), arguments(data))

    found = sanitized(program, bodies)
    assert found.kinds == ["race"] * races and ("griddepcontrol.wait`" in found.told) == races


def test_without_keep_going_a_race_ruins_the_context():
    def program():
        data = upload(0)
        for _ in range(2):
            runtime.cudaMemsetAsync(data, 1, 4, runtime.get("cudaStreamCreate"))
        assert runtime.status("cudaDeviceSynchronize") == 719

    assert sanitized(program, keep_going=False, kinds=["race", "leak"]).kinds == ["race"]


@pytest.mark.parametrize("has_edge", [False, True])
def test_nodes_of_a_graph_are_ordered_only_by_their_edges(has_edge):
    def program(has_edge):
        graph, data = runtime.get("cudaGraphCreate", 0), upload(0)
        first = runtime.get("cudaGraphAddKernelNode", graph, 0, 0, kernel_node(kernel(WRITE), data))
        runtime.get("cudaGraphAddKernelNode", graph, words(first), int(has_edge), kernel_node(kernel(READ), data))
        executable = runtime.get("cudaGraphInstantiate", graph, 0)
        for _ in range(3):
            runtime.cudaGraphLaunch(executable, runtime.get("cudaStreamCreate"))

    found = sanitized(program, has_edge)
    assert found.kinds == ["race"] * (not has_edge) and ("another node of the graph" in found.told) != has_edge


@pytest.mark.parametrize(("second", "races"), [(READ + WAIT, True), (WAIT + READ, False)])
def test_a_programmatic_edge_makes_a_dependent_launch(second, races):
    def program(second):
        graph, data, programmatic = runtime.get("cudaGraphCreate", 0), upload(0), bytes([1, 0, 1, 0, 0, 0, 0, 0])
        nodes = [
            words(runtime.get("cudaGraphAddKernelNode", graph, 0, 0, kernel_node(kernel(body), data)))
            for body in (ADMIT + WRITE, second)
        ]
        empty = words(runtime.get("cudaGraphAddEmptyNode", graph, 0, 0))
        assert runtime.status("cudaGraphAddDependencies", graph, empty, nodes[1], programmatic, 1) == 1
        runtime.cudaGraphAddDependencies(graph, *nodes, programmatic, 1)
        runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), 0)

    assert sanitized(program, second).kinds == ["race"] * races


@pytest.mark.parametrize("missing", [None, "after the allocation", "before the free"])
def test_a_pools_memory_is_allocated_and_freed_in_its_streams_order(missing):
    def program(missing):
        a, b, event = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate"), runtime.get("cudaEventCreate")
        data = runtime.get("cudaMallocAsync", 4, a)
        if missing != "after the allocation":
            runtime.cudaEventRecord(event, a)
            runtime.cudaStreamWaitEvent(b, event, 0)
        runtime.cudaMemsetAsync(data, 0, 4, b)
        runtime.cudaFreeAsync(data, a if missing == "before the free" else b)

    assert set(sanitized(program, missing).kinds) == ({"race"} if missing else set())


def test_streams_that_come_and_go_do_not_make_clocks_grow():
    def program():
        data = upload(0, 0)
        for _ in range(50):
            streams = [runtime.get("cudaStreamCreate") for _ in range(2)]
            for index, stream in enumerate(streams):
                runtime.cudaMemsetAsync(data + 4 * index, 1, 4, stream)
            for stream in streams:
                runtime.cudaStreamSynchronize(stream)

    class Measuring(Listener):
        def finished(self, operation):
            lengths.append(len(moment_of(operation).clock))

    lengths = []
    sanitizer, *_ = Toolkit(Reporter(print), ["race"]).settings(Options()).listeners
    assert run(program, listeners=[sanitizer, lambda process: Measuring()]) == (0, "")
    assert len(lengths) > 100 and max(lengths) == 2
