import ctypes
import struct
import time

import pytest

from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.listeners import Listener
from ptxemu.observers.sanitizer.options import PROGRAM_KINDS
from tests.host.client import (
    INFERRED,
    INVALID_VALUE,
    NOT_SUPPORTED,
    count_of,
    download,
    driver,
    end_capture,
    ints,
    kernel,
    kernel_node,
    launch,
    packed,
    runtime,
    upload,
    words,
)
from tests.host.running import run, under_exec
from tests.host.tools.sanitizing import sanitized

DOUBLE = "ld.u32 %r0, [%p]; add.u32 %r0, %r0, %r0; st.u32 [%p], %r0;"
INCREMENT = "red.add.u32 [%p], 1;"
GLOBAL, RELAXED, AUTO_FREE, UPDATE_FAILURE = 0, 2, 1, 910
UNSUPPORTED, INVALIDATED, UNJOINED, ISOLATION, IMPLICIT, CAPTURED_EVENT = 900, 901, 904, 905, 906, 907


@under_exec
def test_nodes_run_in_the_order_of_their_edges_and_not_of_their_making():
    graph, value = runtime.get("cudaGraphCreate", 0), upload(3)
    second = runtime.get("cudaGraphAddKernelNode", graph, 0, 0, kernel_node(kernel(DOUBLE), value))
    first = driver.get("cuGraphAddKernelNode_v2", graph, 0, 0, kernel_node(kernel(INCREMENT), value))
    runtime.cudaGraphAddDependencies(graph, words(first), words(second), 0, 1)
    runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), 0)
    assert download(value, 1) == [8]
    runtime.cudaGraphGetNodes(graph, nodes := words(9, 9, 9), count := words(3))
    assert (list(nodes), count[0]) == ([second, first, 0], 2)
    driver.cuGraphAddDependencies(graph, words(second), words(first), 1)
    assert runtime.status("cudaGraphInstantiate", words(0), graph, 0) == INVALID_VALUE


def test_a_fork_in_a_capture_leaves_its_branches_unordered():
    def program():
        origin, side = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate")
        event, value, function = runtime.get("cudaEventCreate"), upload(0), kernel(INCREMENT)
        runtime.cudaStreamBeginCapture(origin, GLOBAL)
        launch(function, value, stream=origin)
        runtime.cudaEventRecord(event, origin)
        runtime.cudaStreamWaitEvent(side, event, 0)
        launch(function, value, stream=origin)
        launch(function, value, stream=side)
        runtime.cudaEventRecord(event, side)
        runtime.cudaStreamWaitEvent(origin, event, 0)
        launch(function, value, stream=origin)
        graph = end_capture(origin)
        assert download(value, 1) == [0] and count_of("cudaGraphGetEdges", graph, 0, 0, 0) == 4
        runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), origin)
        assert download(value, 1) == [4]

    class Kernels(Listener):
        def submitted(self, operation):
            if isinstance(operation.work, KernelLaunch):
                seen[operation] = set(operation.predecessors)

    seen = {}
    assert run(program, listeners=[lambda process: Kernels()]) == (0, "")
    top, left, right, bottom = seen
    assert seen[left] == seen[right] == {top} and seen[bottom] == {left, right} and left.stream is not right.stream


@under_exec
def test_what_spoils_a_capture():
    origin, side = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate")
    inside, outside, value = runtime.get("cudaEventCreate"), runtime.get("cudaEventCreate"), upload(0)
    runtime.cudaEventRecord(outside, side)
    for expected, *call in (
        (UNSUPPORTED, "cudaStreamSynchronize", origin),
        (UNSUPPORTED, "cudaMalloc", words(0), 4),
        (IMPLICIT, "cudaMemsetAsync", value, 0, 4, 0),
        (ISOLATION, "cudaStreamWaitEvent", origin, outside, 0),
        (CAPTURED_EVENT, "cudaEventQuery", inside),
    ):
        runtime.cudaStreamBeginCapture(origin, GLOBAL)
        runtime.cudaEventRecord(inside, origin)
        assert runtime.status(*call) == expected
        assert runtime.status("cudaMemsetAsync", value, 0, 4, origin) == INVALIDATED
        assert runtime.status("cudaStreamEndCapture", origin, words(0)) == INVALIDATED
    runtime.cudaStreamBeginCapture(origin, RELAXED)
    runtime.cudaEventRecord(inside, origin)
    runtime.cudaStreamWaitEvent(side, inside, 0)
    runtime.cudaMemsetAsync(runtime.get("cudaMalloc", 4), 0, 4, side)
    assert runtime.status("cudaStreamEndCapture", origin, words(0)) == UNJOINED
    runtime.cudaStreamSynchronize(side)


@under_exec
def test_an_executable_changes_only_when_it_is_updated_and_only_for_later_launches():
    graph, one, other, function = runtime.get("cudaGraphCreate", 0), upload(0), upload(0), kernel(INCREMENT)
    node = runtime.get("cudaGraphAddKernelNode", graph, 0, 0, kernel_node(function, one))
    executable = runtime.get("cudaGraphInstantiate", graph, 0)
    runtime.cudaGraphKernelNodeSetParams(node, kernel_node(function, other))
    runtime.cudaGraphLaunch(executable, 0)
    runtime.cudaGraphExecUpdate(executable, runtime.get("cudaGraphClone", graph), report := words(9, 9, 9))
    for is_enabled in 1, 0, 1:
        runtime.cudaGraphNodeSetEnabled(executable, node, is_enabled)
        runtime.cudaGraphLaunch(executable, 0)
    assert download(one, 1) + download(other, 1) == [1, 2]
    runtime.get("cudaGraphAddEmptyNode", graph, 0, 0)
    assert (runtime.status("cudaGraphExecUpdate", executable, graph, report), report[0]) == (UPDATE_FAILURE, 2)
    runtime.cudaGraphKernelNodeGetParams(node, fields := words(*[0] * 7))
    assert (
        fields[0] == function and ctypes.cast(fields[5], ctypes.POINTER(ctypes.POINTER(ctypes.c_uint64)))[0][0] == other
    )


@under_exec
def test_child_graphs_copies_fills_host_functions_and_events():
    child, graph, value = runtime.get("cudaGraphCreate", 0), runtime.get("cudaGraphCreate", 0), upload(0, 0)
    host, seen, event = ints(0, 0), [], runtime.get("cudaEventCreate")
    report = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(lambda data: seen.append([data, *host]))
    runtime.get("cudaGraphAddMemsetNode", child, 0, 0, packed("2Q2I2Q", value, 0, 258, 2, 3, 1))
    node = runtime.get("cudaGraphAddChildGraphNode", graph, 0, 0, child)
    runtime.cudaGraphDestroy(child)
    node = runtime.get("cudaGraphAddMemcpyNode1D", graph, words(node), 1, host, value, 8, INFERRED)
    node = runtime.get(
        "cudaGraphAddHostNode", graph, words(node), 1, words(ctypes.cast(report, ctypes.c_void_p).value, 7)
    )
    runtime.get("cudaGraphAddEventRecordNode", graph, words(node), 1, event)
    runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), runtime.get("cudaStreamCreate"))
    runtime.cudaEventSynchronize(event)
    assert seen == [[7, 0x01020102, 0x0102]]


@under_exec
def test_a_graph_allocates_at_one_address_in_every_launch():
    stream = runtime.get("cudaStreamCreate")
    runtime.cudaStreamBeginCapture(stream, GLOBAL)
    address = runtime.get("cudaMallocAsync", 4, stream)
    runtime.cudaMemsetAsync(address, 1, 4, stream)
    graph = end_capture(stream)
    assert runtime.status("cudaGraphClone", words(0), graph) == NOT_SUPPORTED
    executable = runtime.get("cudaGraphInstantiate", graph, 0)
    for _ in range(2):
        runtime.cudaGraphLaunch(executable, stream)
        assert runtime.status("cudaGraphLaunch", executable, stream) == INVALID_VALUE
        assert download(address, 1) == [0x01010101]
        runtime.cudaFreeAsync(address, stream)
    runtime.cudaGraphExecDestroy(executable)
    executable = runtime.get("cudaGraphInstantiate", graph, AUTO_FREE)
    for _ in range(2):
        runtime.cudaGraphLaunch(executable, stream)
    runtime.cudaFree(address)


@under_exec
def test_a_user_object_outlives_the_graphs_and_launches_that_hold_it():
    ended, graph = [], runtime.get("cudaGraphCreate", 0)
    destructor = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(ended.append)
    runtime.cudaGraphRetainUserObject(graph, runtime.get("cudaUserObjectCreate", 7, destructor, 1, 1), 1, 1)
    executable = runtime.get("cudaGraphInstantiate", graph, 0)
    runtime.cudaGraphDestroy(graph)
    runtime.cudaDeviceSynchronize()
    assert not ended
    runtime.cudaGraphExecDestroy(executable)
    while not ended:
        time.sleep(0.01)
    assert ended == [7]


@under_exec
def test_a_while_node_repeats_until_a_kernel_clears_its_condition():
    graph, value = runtime.get("cudaGraphCreate", 0), upload(3)
    condition = runtime.get("cudaGraphConditionalHandleCreate", graph, 1, 1)
    step = kernel(
        f"{DOUBLE} set.lt.u32.u32 %r1, %r0, 50; mov.u64 %q0, {condition}; call cudaGraphSetConditional, (%q0, %r1);",
        ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);",
    )
    runtime.get("cudaGraphAddNode", graph, 0, 0, 0, fields := packed("i12xQ2i224x", 13, condition, 1, 1))
    body = ctypes.c_uint64.from_address(*struct.unpack_from("Q", fields, 32)).value
    runtime.get("cudaGraphAddKernelNode", body, 0, 0, kernel_node(step, value))
    executable = runtime.get("cudaGraphInstantiate", graph, 0)
    for expected in 96, 192:
        runtime.cudaGraphLaunch(executable, 0)
        assert download(value, 1) == [expected]


@under_exec
def test_a_condition_without_a_default_does_not_start_as_zero():
    graph, value = runtime.get("cudaGraphCreate", 0), upload(0)
    condition = runtime.get("cudaGraphConditionalHandleCreate", graph, 0, 0)
    runtime.get("cudaGraphAddNode", graph, 0, 0, 0, fields := packed("i12xQ2i224x", 13, condition, 0, 1))
    body = ctypes.c_uint64.from_address(*struct.unpack_from("Q", fields, 32)).value
    runtime.get("cudaGraphAddKernelNode", body, 0, 0, kernel_node(kernel(INCREMENT), value))
    runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), 0)
    assert download(value, 1) == [1]


@pytest.mark.parametrize("has_edge", [False, True])
def test_the_nodes_of_a_loops_body_are_ordered_only_by_their_edges(has_edge):
    def program(has_edge):
        graph, value, rounds = runtime.get("cudaGraphCreate", 0), upload(1), upload(0)
        condition = runtime.get("cudaGraphConditionalHandleCreate", graph, 1, 1)
        count = kernel(
            f"""ld.u32 %r0, [%p]; add.u32 %r0, %r0, 1; st.u32 [%p], %r0; set.lt.u32.u32 %r1, %r0, 3;
            mov.u64 %q0, {condition}; call cudaGraphSetConditional, (%q0, %r1);""",
            ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);",
        )
        runtime.get("cudaGraphAddNode", graph, 0, 0, 0, fields := packed("i12xQ2i224x", 13, condition, 1, 1))
        body, double = ctypes.c_uint64.from_address(*struct.unpack_from("Q", fields, 32)).value, kernel(DOUBLE)
        first = runtime.get("cudaGraphAddKernelNode", body, 0, 0, kernel_node(double, value))
        runtime.get("cudaGraphAddKernelNode", body, words(first), int(has_edge), kernel_node(double, value))
        runtime.get("cudaGraphAddKernelNode", body, 0, 0, kernel_node(count, rounds))
        runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), 0)
        assert download(value, 1) + download(rounds, 1) == [64, 3]

    found = sanitized(program, has_edge)
    assert set(found.kinds) == (set() if has_edge else {"race"})
    assert ("another node of the graph" in found.told) != has_edge


def test_a_graphs_allocation_is_unwritten_again_in_each_launch():
    def program(fills_again):
        graph, fields = runtime.get("cudaGraphCreate", 0), words(1, 1, *[0] * 11, 4, 0)
        node, address = runtime.get("cudaGraphAddMemAllocNode", graph, 0, 0, fields), fields[14]
        fill = runtime.get("cudaGraphAddMemsetNode", graph, words(node), 1, packed("2Q2I2Q", address, 0, 1, 4, 1, 1))
        node = runtime.get("cudaGraphAddKernelNode", graph, words(fill), 1, kernel_node(kernel(DOUBLE), address))
        runtime.get("cudaGraphAddMemFreeNode", graph, words(node), 1, address)
        runtime.cudaGraphLaunch(executable := runtime.get("cudaGraphInstantiate", graph, 0), 0)
        runtime.cudaGraphNodeSetEnabled(executable, fill, fills_again)
        runtime.cudaGraphLaunch(executable, 0)
        runtime.cudaDeviceSynchronize()

    assert sanitized(program, 0).kinds == ["uninitialized"]
    assert sanitized(program, 1, kinds=PROGRAM_KINDS).kinds == []
