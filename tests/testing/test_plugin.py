"""A user's project, under a real pytest."""

import re

from tests.commands import BARE_SAXPY, command, run_pytest, write
from tests.kernels import kernel_text

TEST_PTX = f"""\
// ptxemu: --block 32 --arg n=3 --arg a=2 --arg x=f32:3:arange --arg y=f32:3:ones --expect y=f32:3:1,3,5
// ptxemu: --block 32 --arg n=4 --arg a=2 --arg x=f32:3 --arg y=f32:3 --expect-fault out-of-bounds
{BARE_SAXPY}"""

LAUNCH_PY = """
import ptxemu

def test_twenty_blocks():
    ptxemu.load("test_saxpy.ptx").kernel()(20, 32, [0, 1, None, None])
"""
TEST_PY = """
import numpy as np
from hypothesis import given, settings

import ptxemu
from ptxemu.testing import assert_equal, strategies

saxpy = ptxemu.load("test_saxpy.ptx").kernel()


@settings(deadline=None, derandomize=True, database=None, max_examples=20, phases=["generate", "shrink"])
@given(strategies.arrays("f32", strategies.sizes(100), min_value=-99, max_value=99))
def test_doubling(x):
    y = x.copy()
    saxpy(4, 32, [len(x), 1, x, y])
    assert_equal(y, x + x)
"""


def test_a_project_passes_under_xdist_with_coverage_and_pipelines_across_workers(scratch):
    launch = "// ptxemu: --block 2 --arg n=2 --arg a=2 --arg x=f32:2:ones"
    stages = [f"{launch} --arg y={'@y' if stage else 'f32:2'} --expect y={2 * stage + 2}" for stage in range(4)]
    write("test_stages.ptx", "\n".join([*stages, BARE_SAXPY]))
    write("test_saxpy.ptx", TEST_PTX)
    write("test_launch.py", LAUNCH_PY)
    output = run_pytest("-p", "xdist.plugin", "-n", "2", "--ptx-cov", "--ptx-lcov", "lcov.info")
    assert "7 passed" in output, output
    assert re.search(r"test_saxpy.ptx +19 +19 +100%", output)
    first_line = TEST_PTX[: TEST_PTX.index("mov.u32")].count("\n") + 1
    assert f"DA:{first_line},{2 + 20}\n" in (scratch / "lcov.info").read_text()


def test_what_is_broken_fails_with_its_report_and_keeps_its_launch(scratch):
    write("test_saxpy.ptx", TEST_PTX.replace("setp.ge", "setp.gt"))
    write("test_saxpy.py", TEST_PY)
    write("test_typo.ptx", "// ptxemu: --expct y=1")
    write("test_none.ptx", BARE_SAXPY)
    write("test_host.cu", "TEST(Suite, Case) {}")
    write("test_race.ptx", "// ptxemu: --block 64 --arg u32:1 --expect out=0\n" + kernel_text("st.u32 [%out], %t;"))
    output = run_pytest("--continue-on-collection-errors", "--ptx-capture", "kept")
    assert "3 failed, 1 passed, 2 errors" in output, output
    assert "fault[race]" in output
    assert output.count("|     ld.global.f32 %xi, [%x];") >= 2
    assert "from test_saxpy.py:15, in test_doubling" in output
    assert "x=array([0.], dtype=float32)" in output
    assert "test_typo.ptx:1:1: error: in a launch comment" in output
    assert "`test_none.ptx` holds no test" in output
    assert "runner.py" not in output
    assert sorted(each.name for each in (scratch / "kept").iterdir()) == ["k-1", "saxpy-1", "saxpy-2"]
    for folder in "saxpy-1", "saxpy-2":
        assert re.search(rf"ptxemu debug .*{folder}", output)
        assert "fault[out-of-bounds]" in command(f"run kept/{folder}", status=1).stderr


def test_it_is_inert_elsewhere(scratch):
    write("fixture.ptx", "some other tool's file")
    write("test_other.py", "import sys\ndef test(): assert not {'ptxemu', 'numpy'} & set(sys.modules)")
    assert "1 passed in" in run_pytest()
