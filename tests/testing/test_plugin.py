"""A user's project, under a real pytest."""

from tests.commands import BARE_SAXPY, command, run_pytest, write
from tests.kernels import kernel_text

TEST_PTX = f"""\
// ptxemu: --block 32 --arg n=3 --arg a=2 --arg x=f32:3:arange --arg y=f32:3:ones --expect y=f32:3:1,3,5
// ptxemu: --block 32 --arg n=4 --arg a=2 --arg x=f32:3 --arg y=f32:3 --expect-fault out-of-bounds
{BARE_SAXPY}"""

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


def test_a_project_passes_under_xdist_with_coverage_from_all_workers(scratch):
    write("test_saxpy.ptx", TEST_PTX)
    write("test_saxpy.py", TEST_PY)
    output = run_pytest("-p", "xdist.plugin", "-n", "2", "--ptx-cov", "--ptx-lcov", "lcov.info")
    assert "3 passed" in output, output
    assert "test_saxpy.ptx     19   19   100%" in output
    first_line = TEST_PTX[: TEST_PTX.index("mov.u32")].count("\n") + 1
    assert f"DA:{first_line},{2 + 20 * 4}\n" in (scratch / "lcov.info").read_text()


def test_a_broken_kernel_fails_with_its_report_and_no_traceback(scratch):
    write("test_saxpy.ptx", TEST_PTX.replace("setp.ge", "setp.gt"))
    write("test_saxpy.py", TEST_PY)
    write("test_typo.ptx", "// ptxemu: --expct y=1")
    write("test_race.ptx", "// ptxemu: --block 64 --arg u32:1 --expect out=0\n" + kernel_text("st.u32 [%out], %t;"))
    output = run_pytest("--continue-on-collection-errors")
    assert "3 failed, 1 passed, 1 error" in output, output
    assert "fault[race]" in output
    assert output.count("|     ld.global.f32 %xi, [%x];") >= 2
    assert "from test_saxpy.py:15, in test_doubling" in output
    assert "x=array([0.], dtype=float32)" in output
    assert "test_typo.ptx:1:1: error: in a launch comment" in output
    assert "runner.py" not in output


def test_it_is_inert_elsewhere(scratch):
    write("fixture.ptx", "some other tool's file")
    write("test_other.py", "import sys\ndef test(): assert not {'ptxemu', 'numpy'} & set(sys.modules)")
    assert "1 passed in" in run_pytest()


def test_a_file_with_no_test_is_an_error(scratch):
    write("test_none.ptx", BARE_SAXPY)
    write("test_host.cu", "TEST(Suite, Case) {}")
    output = run_pytest()
    assert "`test_none.ptx` holds no test" in output
    assert "1 error in" in output


def test_a_pipeline_holds_across_workers(scratch):
    launch = "// ptxemu: --block 2 --arg n=2 --arg a=2 --arg x=f32:2:ones"
    stages = [f"{launch} --arg y={'@y' if stage else 'f32:2'} --expect y={2 * stage + 2}" for stage in range(4)]
    write("test_stages.ptx", "\n".join([*stages, BARE_SAXPY]))
    assert "4 passed" in run_pytest("-p", "xdist.plugin", "-n", "2")


def test_the_launches_that_fault_in_failed_tests_are_kept(scratch):
    write("test_saxpy.ptx", TEST_PTX.replace("--arg n=3", "--arg n=5"))
    write("test_saxpy.py", TEST_PY.replace("[len(x),", "[len(x) + 1,"))
    output = run_pytest("--ptx-capture", "kept")
    assert "2 failed, 1 passed" in output, output
    assert sorted(each.name for each in (scratch / "kept").iterdir()) == ["saxpy-1", "saxpy-2"]
    for folder in "kept/saxpy-1", "kept/saxpy-2":
        assert f"ptxemu debug {folder}" in output
        assert "fault[out-of-bounds]" in command(f"run {folder}", status=1).stderr
