from tests.commands import BARE_SAXPY, SAXPY, command, write
from tests.kernels import kernel_text
from tests.systems import native

LAUNCH = "// ptxemu: --block 4 --arg 4 --arg 2 --arg f32:4:ones --arg f32:4:ones"


def test_folders_are_searched_and_every_launch_reported(scratch):
    write("a/test_good.ptx", f"{LAUNCH} --expect y=3\n{LAUNCH}\n{BARE_SAXPY}")
    write("b/test_bad.ptx", f"{LAUNCH} --expect y=4\n{LAUNCH} --expect y=3\n{BARE_SAXPY}")
    write(".venv/test_other.ptx", f"{LAUNCH} --expect y=4\n{BARE_SAXPY}")
    result = command("test", 1)
    assert result.stdout.splitlines() == [
        native("passed a/test_good.ptx::launch-1"),
        native("FAILED b/test_bad.ptx::launch-1"),
        native("passed b/test_bad.ptx::launch-2"),
        "2 passed, 1 failed",
    ]
    assert native("b/test_bad.ptx:1: failed: `y` is not as expected: 4 of 4") in result.stderr


def test_the_sanitizer_is_on_unless_it_is_turned_off(scratch):
    launch = "// ptxemu: --block 64 --arg u32:1 --expect out=0 --atol 64"
    write("test_race.ptx", f"{launch}\n{launch} --no-sanitize\n{kernel_text('st.u32 [%out], %t;')}")
    result = command("test", 1)
    assert "FAILED test_race.ptx::launch-1\npassed test_race.ptx::launch-2" in result.stdout
    assert "fault[race]" in result.stderr
    command("test --no-sanitize")


def test_coverage(scratch):
    write("test_a.ptx", f"{LAUNCH} --expect y=3\n{BARE_SAXPY}")
    assert "100%" in command("test --coverage --lcov lcov.info").stdout
    assert (scratch / "lcov.info").read_text().startswith("SF:test_a.ptx\n")


def test_having_nothing_to_test_is_no_pass(scratch):
    command("test", 2)
    assert "holds no test" in command(f"test {write('saxpy.ptx', SAXPY)}", 2).stderr


def test_invalid_ptx_fails(scratch):
    write("test_a.ptx", f"{LAUNCH} --expect-fault trap\n{BARE_SAXPY.replace('fma.', 'fmaa.')}")
    assert "no instruction `fmaa`" in command("test", 3).stderr


def test_a_file_with_no_test_fails_unless_it_is_a_host_program(scratch):
    write("test_good.ptx", f"{LAUNCH} --expect y=3\n{BARE_SAXPY}")
    write("test_none.ptx", f"{LAUNCH}\n{BARE_SAXPY}")
    write("test_host.cu", "int main() {}")
    write("test_typo.cu", "// ptxemu --block 1\nint main() {}")
    write("test_kernel.cu", "__global__ void k() {}")
    assert command("test", 2).stdout.splitlines() == [
        "passed test_good.ptx::launch-1",
        "skipped test_host.cu: it is a host program, with no launch comment",
        "FAILED test_kernel.cu",
        "FAILED test_none.ptx",
        "FAILED test_typo.cu",
        "1 passed, 3 failed",
    ]
