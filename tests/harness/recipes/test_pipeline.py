"""`@name` across launch comments."""

import json

import pytest

from ptxemu.testing.ptx_files import read_tests
from tests.commands import BARE_SAXPY, command, write
from tests.kernels import kernel_text

pytestmark = pytest.mark.usefixtures("scratch")

SAXPY = "// ptxemu: --block 2 --arg n=2 --arg a=2"
FAULTY = f"{SAXPY} --arg x=null --arg t=f32:2"
# The third launch changes the first one's `t` under another name, and the second has nothing to do with either.
STAGES = f"""\
{SAXPY} --arg x=f32:2:ones --arg t=f32:2:ones
{SAXPY} --arg x=null --arg y=f32:2 --expect-fault out-of-bounds
{SAXPY} --arg x=f32:2:ones --arg u=@t --expect u=5
{SAXPY} --arg t=@t --arg y=f32:2 --expect y=10
{SAXPY} --arg t=f32:2:ones --arg y=@t --expect y=3
{BARE_SAXPY}"""


@pytest.mark.parametrize("flags", ["", "--launch 3", "--launch 4", "--launch 5"])
def test_a_launch_gets_the_same_alone_or_in_turn(flags):
    assert command(f"run {write('k.ptx', STAGES)} {flags}").stderr.count("ok: ") == (1 if flags else 4)


def test_tests_may_run_in_any_order_and_twice():
    tests = read_tests(write("test_k.ptx", STAGES), {})
    assert [each.run().report for each in tests[::-1] + tests] == [""] * 8


def test_flags_change_only_the_launch_that_is_chosen():
    command(f"run {write('k.ptx', STAGES)} --launch 4 --arg a=3 --expect y=15")


def test_the_debugger_starts_from_what_was_computed():
    assert "5.0  5.0" in command(f"debug {write('k.ptx', STAGES)} --launch 4", input="c\nrun\nprint t\n").stdout


def test_an_earlier_fault_is_no_pass_for_a_later_launch():
    write("test_k.ptx", f"{FAULTY}\n{SAXPY} --arg x=@t --arg y=null --expect-fault out-of-bounds\n{BARE_SAXPY}")
    assert "this is in launch 1, from line 1" in command("test", 1).stderr
    lines = command("run test_k.ptx --json", 1).stdout.splitlines()
    assert [json.loads(line)["passed"] for line in lines] == [False, False]


def test_a_launch_that_shares_nothing_is_not_run():
    later = f"{SAXPY} --arg x=f32:2:ones --arg y=f32:2\n{SAXPY} --arg x=@y --arg y=@x --expect y=6"
    command("run - --launch 3", input=f"{FAULTY}\n{later}\n{BARE_SAXPY}")


def test_a_name_that_nobody_gave():
    assert "no earlier buffer is named `z`" in command(f"run {write('k.ptx', STAGES)} --launch 4 --arg t=@z", 2).stderr


@pytest.mark.parametrize(("written", "status"), [(2, 0), (1, 1)])
def test_the_sanitizer_follows_an_empty_buffer_from_launch_to_launch(written, status):
    fill = f"// ptxemu: --block {written} --arg t=u32:2:empty --arg a=null"
    use = "// ptxemu: --block 2 --arg a=@t --arg out=u32:2 --expect out=u32:2:arange"
    body = """setp.eq.u64 %p0, %a, 0;
        mad.wide.u32 %d0, %t, 4, %a;
        mov.u32 %r0, %t;
        @!%p0 ld.global.u32 %r0, [%d0];
        mad.wide.u32 %d0, %r0, 4, %out;
        st.global.u32 [%d0], %t;"""
    write("test_k.ptx", f"{fill}\n{use}\n{kernel_text(body, 'out a')}")
    assert ("fault[uninitialized]" in command("test", status).stderr) == bool(status)


def test_an_unwritten_result_suggests_the_sanitizer():
    line = "run - --block 2 --arg n=1 --arg a=2 --arg x=f32:2 --arg y=f32:2:empty --expect y=0"
    assert "`--sanitize`" in command(line, 1, input=BARE_SAXPY).stderr
