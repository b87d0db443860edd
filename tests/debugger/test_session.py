import signal

import numpy as np
import pytest

import ptxemu
from ptxemu.engine.worker import Worker
from ptxemu.launch.kernel import executable_of
from tests.commands import PROGRAMS
from tests.kernels import UNWRITTEN, kernel

TWICE = ".global .u32 total; .func (.reg .b32 r) twice(.reg .b32 a) { add.u32 r, a, a; ret; }"
KERNEL = kernel(
    """.shared .u32 tile[64]; .local .u32 mine[2];
    mov.u32 %r0, tile; mad.lo.u32 %r0, %t, 4, %r0;
    LOOP: call (%r1), twice, (%t);
    st.shared.u32 [%r0], %r1;
    bar.sync 0;
    red.global.add.u32 [total], 1; st.local.u32 [mine+4], %t;
    add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 3;
    @%p0 bra LOOP;
    mad.wide.u32 %d0, %t, 4, %out; ld.global.u32 %r3, [%d0]; add.u32 %r3, %r3, %r1;
    st.global.u32 [%d0], %r3;""",
    before=TWICE,
    zeroed="%r2",
)


@pytest.fixture
def out():
    ptxemu.Module(executable_of(KERNEL).compilation).variable("total", np.uint32)[:] = 0
    return np.ones(64, np.uint32)


@pytest.fixture
def debugger(out):
    with ptxemu.Debugger(KERNEL, 2, 64, [out]) as debugger:
        yield debugger


def place(stop):
    return stop.block[0], stop.warp, stop.line


def test_breakpoints_for_a_block_and_a_warp(debugger, out):
    number = debugger.break_at("LOOP", block=1, warp=1)
    for trip in range(3):
        stop = debugger.resume()
        assert (stop.reason, stop.number, place(stop)) == ("breakpoint", number, (1, 1, 3))
        assert debugger.register("%r2").tolist() == [trip] * 32
    assert debugger.register("t").tolist() == list(range(32, 64))
    assert debugger.result is None and debugger.resume().reason == "finished" and debugger.result
    assert out.tolist() == [1 + 4 * thread for thread in range(64)]


def test_step_enters_a_call_and_next_does_not(debugger):
    debugger.break_at(3)
    start = debugger.resume()
    assert debugger.step().line == 1 and debugger.register("a").tolist() == list(range(32))
    assert debugger.finish().line == 4
    assert debugger.reverse_next().steps == start.steps
    assert debugger.next().line == 4


def test_stepping_follows_one_warp_through_a_barrier_and_to_its_end(debugger):
    debugger.break_at(5)
    debugger.resume()
    assert place(debugger.step()) == (0, 0, 6)
    assert debugger.memory("tile").tolist() == list(range(0, 128, 2))
    debugger.delete(1)
    assert debugger.step(1000).reason == "exit"


@pytest.mark.parametrize("seed", [None, 3])
def test_stopping_changes_nothing_and_agrees_with_the_trace(tmp_path, out, seed):
    KERNEL(2, 64, [out], trace=tmp_path / "plain", seed=seed)
    out[:] = 1
    records = list(ptxemu.read_trace(tmp_path / "plain"))
    with ptxemu.Debugger(KERNEL, 2, 64, [out], trace=tmp_path / "stopped", seed=seed) as debugger:
        debugger.break_at(4)
        debugger.break_at(8)
        stops = list(iter(lambda: (stop := debugger.resume()).line and stop, None))
    wanted = [
        (each["step"], each["block"][0], each["warp"], each["line"]) for each in records if each["line"] in (4, 8)
    ]
    assert [(stop.steps + 1, *place(stop)) for stop in stops] == wanted
    assert list(ptxemu.read_trace(tmp_path / "stopped")) == records


def test_going_backwards_restores_registers_arrays_and_variables(debugger, out):
    def state():
        memories = [debugger.memory(name).tolist() for name in ("out", "total", "tile")]
        return debugger.stop.steps, place(debugger.stop), debugger.register("%r2").tolist(), memories

    debugger.break_at(8)
    debugger.break_at(10)
    states = [state() for _ in iter(lambda: debugger.resume().line, None)]
    assert len(states) == 16
    assert [state() for _ in iter(lambda: debugger.reverse_resume().reason, "start")] == states[::-1]
    assert debugger.stop.steps == 0 and (out == 1).all()


def test_reverse_step_undoes_step(debugger):
    debugger.select(warp=1)
    forwards = [debugger.step().steps for _ in range(12)]
    assert [debugger.reverse_step().steps for _ in range(3)] == forwards[-2:-5:-1]
    assert debugger.reverse_step(5).steps == forwards[3]
    assert debugger.go_to(forwards[7] + 1).steps == forwards[7]


def test_a_replay_gets_the_same_heap():
    malloc = ".extern .func (.reg .b64 r) malloc(.reg .b64 size);"
    out = np.zeros(1, np.uint64)
    debugger = ptxemu.Debugger(
        kernel("call (%d0), malloc, (8); st.global.u64 [%out], %d0;", before=malloc), 1, 1, [out]
    )
    debugger.resume()
    first = out[0]
    debugger.go_to(1)
    assert out[0] == 0 and debugger.resume().reason == "finished" and out[0] == first


@pytest.mark.parametrize(
    ("where", "reads", "stops"),
    [
        ("out+4", True, [(0, 0, 9), (1, 0, 9)]),
        ("tile[40]", False, [(0, 1, 5)] * 3),
        ("mine", False, [(0, 0, 7)] * 3),
    ],
)
def test_watches_in_both_directions(debugger, where, reads, stops):
    debugger.watch(where, reads=reads)
    forwards = [debugger.stop for _ in iter(lambda: debugger.resume().reason, "finished")]
    assert list(map(place, forwards)) == stops
    assert [debugger.stop for _ in iter(lambda: debugger.reverse_resume().reason, "start")] == forwards[::-1]


def test_a_watch_on_the_very_last_step(debugger):
    debugger.watch("out")
    assert [debugger.resume().reason for _ in range(5)] == ["watch"] * 4 + ["finished"]


def test_a_watch_sees_an_asynchronous_copy_when_it_lands():
    body = """.shared .u32 tile[1];
    cp.async.ca.shared.global [tile], [%out], 4;
    cp.async.commit_group;
    cp.async.wait_group 0;
    ret;"""
    debugger = ptxemu.Debugger(kernel(body), 1, 1, [np.full(1, 7, np.uint32)])
    debugger.watch("tile")
    assert debugger.resume().line == 5 and debugger.memory("tile")[0] == 7
    assert debugger.reverse_step().line == 4 and debugger.memory("tile")[0] == UNWRITTEN


def test_a_fault_leaves_the_state_to_look_at():
    debugger = ptxemu.Debugger(KERNEL, 1, 64, [np.zeros(40, np.uint32)])
    stop = debugger.resume()
    assert (stop.reason, stop.fault.kind, place(stop)) == ("fault", "out-of-bounds", (0, 1, 9))
    assert np.diff(debugger.register("%d0")).tolist() == [4] * 31
    assert debugger.step() == stop
    assert debugger.reverse_step().steps == stop.steps - 1
    assert debugger.resume().fault.lanes == stop.fault.lanes


def test_an_interrupt_stops_an_endless_loop_where_it_can_go_on(monkeypatch):
    debugger = ptxemu.Debugger(kernel("L: add.u32 %r0, %r0, 1;\nbra L;"), 1, 32, [None])
    advance = Worker.advance
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "advance", lambda *args: signal.raise_signal(signal.SIGINT) or advance(*args))
        stop = debugger.resume()
    assert stop.reason == "interrupt" and debugger.step(2).steps == stop.steps + 2
    assert debugger.register("%r0")[0] - UNWRITTEN == stop.steps // 2


def test_selecting_a_block_that_is_not_running_goes_there(debugger):
    assert place(debugger.select(block=1, warp=1)) == (1, 1, 1)
    assert debugger.select(block=0).steps == 0


def test_fragments_as_matrices():
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, (32, 32)).astype(np.float16) for _ in "ab")
    gemm = ptxemu.load(PROGRAMS / "mma_gemm.ptx").kernel()
    debugger = ptxemu.Debugger(gemm, 1, 128, [32, 32, a, b, np.zeros((32, 32), np.float32)])
    debugger.break_at("next_tiles", warp=2)
    debugger.resume()
    debugger.step(8)
    assert (debugger.matrix("a") == a[16:, :16]).all() and (debugger.matrix("%b1") == b[:16, :8]).all()
    assert (debugger.matrix("d") == a[16:, :16] @ b[:16, :8]).all()
