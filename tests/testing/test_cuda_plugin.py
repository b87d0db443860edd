"""A PyTorch project's tests for a GPU, under a real pytest."""

from pathlib import Path

from tests import extras
from tests.commands import run_pytest, write

extras.require("triton")

CONFTEST = """
import torch
collect_ignore_glob = [] if torch.cuda.is_available() else ["test_*.py"]
"""
KERNELS = """
import triton
import triton.language as tl

@triton.jit
def square(x, z, never):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(x + at)
    if never > 5:
        tl.store(z, 0)
    tl.store(z + at, tl.dot(a, a))

@triton.jit
def clear(x):
    tl.store(x, 0)

@triton.jit
def clash(x):
    tl.store(x, tl.program_id(0))
"""
TESTS = """
import pytest, torch
from kernels import clash, clear, square

@pytest.mark.parametrize("value", [1, 2, 3])
def test_square(value):
    x = torch.full((16, 16), value, device="cuda", dtype=torch.half)
    square[(1,)](x, z := torch.empty(16, 16, device="cuda"), 0)
    assert (z == 16 * value**2).all()
    clear[(2,)](z)

SIDE = torch.cuda.Stream()

@pytest.mark.parametrize("turn", range(3))
def test_work_that_is_left_on_a_stream(turn):
    x = torch.ones(8, device="cuda")
    SIDE.wait_stream(torch.cuda.current_stream())
    with SIDE:
        x.add_(1)

def test_chip():
    assert torch.cuda.get_device_capability() == (9, 0)

def test_clash():
    clash[(2,)](torch.zeros(1, device="cuda"))
"""


def write_project():
    for name, text in ("conftest.py", CONFTEST), ("kernels.py", KERNELS), ("test_it.py", TESTS):
        write(name, text)


def test_under_xdist_with_one_summary_and_pythons_lines(scratch):
    write_project()
    output = run_pytest(
        "--ptx-cuda", "-p", "xdist.plugin", "-n", "2", "--ptx-lcov", "lcov.info", "--ptx-capture", "kept"
    )
    assert "1 failed, 7 passed" in output and "kernels.py:19:5: fault[race]" in output
    assert "ptxemu made 7 launches on an emulated h100, with 1 warning" in output, output
    lcov = Path("lcov.info").read_text()
    assert "kernels.py" in lcov and "DA:10,0" in lcov and "DA:11,0" not in lcov
    assert list(Path("kept").glob("clash-*/*.ptx"))


def test_the_options(scratch):
    write_project()
    output = run_pytest("--ptx-cuda", "--ptx-chip", "a100", "--ptx-no-sanitize")
    assert "1 failed, 7 passed" in output and "FAILED test_it.py::test_chip" in output
    assert "did you mean `a100`" in run_pytest("--ptx-cuda", "--ptx-chip", "a1000")
    assert "need --ptx-cuda" in run_pytest("--ptx-chip", "a100")
