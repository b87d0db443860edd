"""`ptxemu why`, the debugger's `why`, and the failures that lead to them."""

import re

import numpy as np
import pytest

import ptxemu
from ptxemu.base import shell
from ptxemu.testing import assert_close, assertions
from tests import extras
from tests.commands import BARE_SAXPY, SAXPY, command, write

pytestmark = pytest.mark.usefixtures("scratch")

RATIO = """// ptxemu: --block 32 --arg x=f32:32:arange --arg out=f32:32
__device__ __noinline__ float share(float part, float whole) {
    return part / whole;
}
__global__ void k(const float* x, float* out) {
    __shared__ float tile[32];
    int t = threadIdx.x;
    float ratio = share(x[t] - 7, expf(x[t] - 7) - 1);
    tile[t] = ratio;
    __syncthreads();
    out[t] = tile[31 - t] + 1;
}"""


def suggested(text):
    return re.search(r"run: ptxemu (why .*)", text)[1]


def test_a_failed_expectation_gives_the_command_with_the_same_launch():
    launches = (
        "// ptxemu: --block 1 --arg 1 --arg 2 --arg f32:1 --arg f32:1\n\n// ptxemu: --block 32 --arg n=6 --arg a=2"
    )
    write("-odd name's.ptx", f"{launches} --arg in=f32:2x3:arange --arg out=f32:2x3\n{BARE_SAXPY}")
    file = shell.quoted("./-odd name's.ptx")
    report = command(f"run {file} --launch 2 --arg a=3 --no-fmad --expect out=f32:6:0,3,6,9,0,0", status=1).stderr
    text = command(suggested(report)).stdout
    assert text.startswith("out[1,1] = 12.0") and "in[1,1] = 4.0, an input" in text and "a = 3.0" in text


@pytest.mark.parametrize("view", [lambda y: y, lambda y: y[1:, ::-1], lambda y: y.astype(np.float64)])
def test_a_failed_assertion_gives_a_command_that_runs(view, monkeypatch, scratch):
    saxpy, x, y = ptxemu.assemble(SAXPY).kernel(), np.arange(6, dtype=np.float32), np.ones((2, 3), np.float32)
    monkeypatch.setattr(assertions._recent, "_allowance", 1e9)
    saxpy(1, 32, [6, 2, x, y])
    saxpy(1, 32, [6, 5, y, np.zeros(6, np.float32)])  # It only reads y.
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(scratch / "cache"))
    with pytest.raises(AssertionError) as caught:
        assert_close(view(y), view(np.array([[1, 3, 5], [7, 0, 11]], np.float32)))
    monkeypatch.undo()
    text = command(suggested(str(caught.value))).stdout
    assert text.startswith("y[1,1] = 9.0") and "y[1,1] = 1.0, an input" in text


def test_for_a_launch_that_is_not_remembered_it_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(assertions._recent, "wants", lambda execution: False)
    saxpy, y = ptxemu.assemble(SAXPY).kernel(), np.full((2, 3), 0.25, np.float32)
    saxpy(1, 32, [6, 2, y.copy(), y], capture="launch")
    with pytest.raises(AssertionError, match='capture="launch"') as caught:
        assert_close(y, 0)
    assert command(suggested(str(caught.value))).stdout.startswith("y[0,0] = 0.75")
    with pytest.raises(AssertionError) as caught:
        assert_close(np.full(3, 0.125), 0)
    assert "ptxemu why" not in str(caught.value)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("'yy[1]'", "did you mean `y`?"),
        ("'y[1000]'", "whose shape is 1000"),
        ("y", "the first is 'y[0]'"),
        ("'y[1'", "not an element"),
        ("%yi", "--at"),
    ],
)
def test_what_names_no_value_is_refused(words, complaint):
    write("saxpy.ptx", SAXPY)
    assert complaint in command(f"why saxpy.ptx {words}", status=2).stderr


def test_a_register_is_asked_about_at_a_line_or_at_the_fault():
    write("saxpy.ptx", SAXPY)
    line = SAXPY[: SAXPY.index("st.")].count("\n") + 1
    assert "x[293] = 293.0, an input" in command(f"why saxpy.ptx '%yi[5]' --at '{line} block 1 warp 1'").stdout
    text = command("why saxpy.ptx %i --arg n=1024").stdout
    assert text.startswith("%i[8] = 1000") and "%tid.x = 232" in text
    assert "fault[out-of-bounds]" in command("why saxpy.ptx 'y[3]' --arg n=1024").stderr


def test_the_debugger_stays_where_it_is():
    y = np.ones(64, np.float32)
    with ptxemu.Debugger(
        ptxemu.assemble(SAXPY).kernel(), 2, 32, [64, 2, np.arange(64, dtype=np.float32), y]
    ) as debugger:
        debugger.watch("y[3]")
        stop = debugger.resume()
        assert "y[3] = 1.0, an input" in debugger.why("y[3]") and "nothing in this launch" in debugger.why("y[40]")
        assert debugger.stop == stop and (y[3], y[40]) == (7, 1)
        assert debugger.resume().reason == "finished" and y[40] == 81


@pytest.mark.parametrize("flags", ["", "-G"])
def test_cuda_is_told_by_its_own_lines(flags):
    extras.require("cuda")
    write("k.cu", RATIO)
    text = command(f"why k.cu 'out[24]' {flags}").stdout
    assert re.search(r"the NaN is made here +thread 7 +k.cu:3: return part / whole; \(from k.cu:8\)", text), text
    assert "stored to tile[7]" in text and "x[7] = 7.0" in text and text.count("\n") < 14


def test_the_debugger_takes_variables_and_shared_memory():
    extras.require_host_compiler()
    write("k.cu", RATIO)
    text = command("debug k.cu -G", input="break k.cu:10\ncontinue\nlane 9\nwhy ratio\nwhy tile[t + 1]\n").stdout
    assert re.search(r"ratio = 0.313.*x\[9\] = 9.0.*tile\[t \+ 1\] = 0.157.*x\[10\] = 10.0", text, re.DOTALL), text
