import os
import pickle
import re
import select
import signal

import numpy as np
import pytest

from tests.commands import BARE_SAXPY, SAXPY, command, start_python, write
from tests.kernels import kernel_text
from tests.systems import needs_modes, needs_symlinks, needs_terminals

SMALL = "--block 32 --arg n=4 --arg a=2 --arg x=f32:4:arange --arg y=f32:4:ones"
PRINTS = """.version 8.0 .target sm_80 .address_size 64
.extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 values);
.global .b8 text[] = {104, 105, 10, 0};
.entry k() { .reg .b64 %a; .reg .b32 %r; cvta.global.u64 %a, text; call (%r), vprintf, (%a, 0); END }"""


@pytest.fixture(autouse=True)
def _files(scratch):
    write("saxpy.ptx", SAXPY)
    write("bare.ptx", BARE_SAXPY)


def test_the_whole_round_trip():
    y = np.linspace(0, 1, 1000, dtype=np.float32)
    np.save("y.npy", y)
    np.save("want.npy", want := 2 * np.arange(1000, dtype=np.float32) + y)
    result = command(
        "run bare.ptx --grid 4 --block 256 --arg n=1000 --arg a=2 --arg x=f32:1000:arange --arg y=y.npy"
        " --print y --save y=out.npy --save y=out.bin --expect y=want.npy"
    )
    assert np.load("out.npy").tobytes() == np.fromfile("out.bin", np.float32).tobytes() == want.tobytes()
    assert np.array(result.stdout.split("[")[1].rstrip("]\n").split(), np.float32).tobytes() == want.tobytes()
    assert result.stderr == "ok: `y` as expected\n"
    assert np.load("y.npy").tobytes() == y.tobytes()


def test_only_changed_buffers_are_shown_and_abridged():
    assert command("run saxpy.ptx").stdout == "y = f32:1000\n[1.0 3.0 5.0 ... 1995.0 1997.0 1999.0]\n"


def test_a_launch_that_changes_nothing_says_so():
    assert command("run saxpy.ptx --arg n=0").stderr == "note: the kernel changed no buffer\n"


def test_ptx_on_standard_input():
    assert command("run -", input=SAXPY).stdout == command("run saxpy.ptx").stdout


def test_with_no_launch_the_suggested_command_works():
    write("my kernel.ptx", BARE_SAXPY)
    report = command("run 'my kernel.ptx'", 2).stderr
    assert "n: .u32, a: .f32, x: .u64, y: .u64" in report
    command(re.search(r"^ +ptxemu (run .*)", report, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("bounds", "status"),
    [("", 1), ("--ulps 1", 1), ("--ulps 2", 0), ("--atol 1e-6", 0), ("--atol 9e-7", 1), ("--rtol 2e-7", 0)],
)
def test_tolerances(bounds, status):
    # The spacing of f32 at 7 is 2**-21, so this is 2 ulps away.
    result = command(f"run bare.ptx {SMALL} --expect y=f32:4:1,3,5,7.00000095 {bounds}", status)
    assert ("[3] is 7.0 (0x40e00000), expected 7.000001" in result.stderr) == bool(status)


def test_a_buffer_can_be_expected_to_stay_as_it_was():
    command(f"run bare.ptx {SMALL} --expect x=@x")
    command(f"run bare.ptx {SMALL} --expect y=@y", 1)


def test_faults_expected_and_not():
    assert "fault[out-of-bounds]" in command("run saxpy.ptx --arg x=f32:10", 1).stderr
    command("run saxpy.ptx --arg x=null --expect-fault out-of-bounds")
    assert "expects fault[trap]" in command("run saxpy.ptx --arg x=null --expect-fault trap", 1).stderr
    assert "the kernel finished" in command("run saxpy.ptx --expect-fault trap", 1).stderr


@pytest.mark.parametrize(("ending", "status"), [("ret;", 0), ("trap;", 1)])
def test_what_the_kernel_prints_is_kept(ending, status):
    assert command("run - --block 2", status, input=PRINTS.replace("END", ending)).stdout == "hi\nhi\n"


def test_invalid_and_unsupported_ptx():
    assert "did you mean `add`" in command("run - --block 1", 3, input=kernel_text("addd.u32 %r1, 1, 1;")).stderr
    command("run -", 4, input=SAXPY.replace(".address_size 64", ".address_size 32"))


@pytest.mark.parametrize(
    ("flags", "status"), [("--block 2000", 2), ("--arg n=-9e99", 2), ("--arg x=f32:1", 1), ("--print z", 2)]
)
def test_a_failed_launch_destroys_no_file(flags, status):
    kept = write("kept.npy", "precious")
    command(f"run saxpy.ptx {flags} --save y=kept.npy", status)
    assert kept.read_text() == "precious"


@needs_symlinks
@needs_modes
def test_saving_follows_links_and_keeps_permissions(scratch):
    write("real.npy", "old").chmod(0o640)
    os.symlink("real.npy", "link.npy")
    command(f"run bare.ptx {SMALL} --save y=link.npy")
    assert np.load("real.npy").tolist() == [1, 3, 5, 7]
    assert os.stat("real.npy").st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["bare.ptx", "link.npy", "real.npy", "saxpy.ptx"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid 0", "grid must be at least 1"),
        ("--block a", "not one to three sizes"),
        ("--kernel saxpi", "did you mean `saxpy`"),
        ("--arg yy=f32:4", "did you mean `y`"),
        ("--arg n=1 --arg n=2", "`n` is given twice"),
        ("--arg 1 --arg 2 --arg 3 --arg 4 --arg 5", "takes 4 arguments, not 5"),
        ("--arg n=1.5", "not a whole number"),
        ("--arg n=f32:4", "it is 4 bytes"),
        ("--arg x=pickled.npy", "pickle"),
        ("--expect z=1", "no buffer or variable is named `z`"),
        ("--expect y=1 --expect y=2", "expects two values of `y`"),
        ("--expect y", "is not NAME=VALUE"),
        ("--expect y=null", "only a number or an array"),
        ("--expect y=1 --rtol nan", "rtol must be"),
        ("--save y=nowhere/y.npy", "there is no folder"),
        ("--save y=.", "it is a folder"),
        ("--save y=saxpy.ptx", "the kernel's own file"),
        ("--save y=out --save x=./out", "cannot write `x` to `./out`: it is taken by `y`"),
        ("--save y=out --trace out", "it is taken by `y`"),
        ("--save y=-", "cannot write `y` to standard output"),
        ("--expect-fault oob", "is not one of 'out-of-bounds'"),
        ("--arg x=float:8", "C's is `f32`"),
        ("--var v=1", "no `.global` or `.const` variable"),
        ("--launch 2", "there is no launch 2"),
        ("--chip z80", "no chip named"),
    ],
)
def test_bad_input_is_explained(flags, cause, scratch):
    (scratch / "pickled.npy").write_bytes(pickle.dumps([1]))
    result = command(f"run saxpy.ptx {flags}", 2)
    assert cause in result.stderr
    assert not result.stdout


def test_several_launches_all_run_and_can_be_picked():
    write("two.ptx", f"// ptxemu: {SMALL} --expect y=0\n// ptxemu: {SMALL} --expect y=f32:4:1,3,5,7\n{BARE_SAXPY}")
    assert "launch 2 of 2, from line 2:\nok" in command("run two.ptx", 1).stderr
    command("run two.ptx --launch 2")
    command("run two.ptx --no-expect")
    assert "--launch N" in command("run two.ptx --save y=y.npy", 2).stderr


def test_a_fault_does_not_stop_later_launches():
    write("two.ptx", f"// ptxemu: {SMALL.replace('n=4', 'n=5')}\n// ptxemu: {SMALL}\n{BARE_SAXPY}")
    assert command("run two.ptx", 1).stdout == "y = f32:4\n[1.0 3.0 5.0 7.0]\n"


def read_until(terminal, wanted):
    shown = b""
    while wanted not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 1000)
    return shown


@needs_terminals
def test_a_long_launch_shows_a_bar_and_ctrl_c_stops_it():
    write("long.ptx", kernel_text("L: add.u64 %d1, %d1, 1; setp.ne.u64 %p1, %d1, 0; @%p1 bra L;", ""))
    ours, theirs = os.openpty()
    terminal = {"TERM": "xterm", "PYTHONIOENCODING": "utf-8", "NO_COLOR": ""}
    with start_python("-m", "ptxemu", "run", "long.ptx", "--block", "1", stderr=theirs, environment=terminal) as child:
        os.close(theirs)
        try:
            read_until(ours, "━".encode())
            child.send_signal(signal.SIGINT)
            shown = read_until(ours, b"interrupted")
            assert child.wait() == 130
            assert b"\x1b[?25h" in shown  # The cursor is back.
        finally:
            child.kill()
            os.close(ours)


@pytest.mark.parametrize(
    "refused",
    [
        "--block 2000",
        "--arg x=missing.npy",
        "--trace-warp 99",
        "--report-block 99",
        "--print nobody",
        "--save x=no/folder.npy",
        "--expect y=missing.npy",
        "--sanitize --ignore-line 0",
    ],
)
def test_a_refused_launch_leaves_every_file_as_it_was(scratch, refused):
    write("saxpy.ptx", SAXPY)
    files = [write(name, "precious") for name in ("y.npy", "trace.txt", "report.html")]
    command(f"run saxpy.ptx --save y=y.npy --trace trace.txt --report report.html {refused}", 2)
    assert [file.read_text() for file in files] == ["precious"] * 3


@pytest.mark.parametrize("flag", ["--trace", "--report"])
def test_only_save_replaces_an_input(flag, scratch):
    write("saxpy.ptx", SAXPY)
    np.save("y.npy", np.ones(1000, np.float32))
    assert "it is an input of the launch" in command(f"run saxpy.ptx --arg y=y.npy {flag} y.npy", 2).stderr
    command("run saxpy.ptx --arg y=y.npy --save y=y.npy")
    assert np.load("y.npy")[:3].tolist() == [1, 3, 5]


def test_a_missing_race_points_at_the_sanitizer(scratch):
    write("saxpy.ptx", SAXPY)
    assert "with the sanitizer off" in command("run saxpy.ptx --expect-fault race", 1).stderr
    assert "sanitizer" not in command("run saxpy.ptx --expect-fault race --sanitize", 1).stderr


@pytest.mark.parametrize("bound", ["--rtol 0.1", "--atol 0", "--ulps 2"])
def test_a_tolerance_needs_an_expectation(bound):
    assert f"`{bound[:6]}` needs an `--expect" in command(f"run bare.ptx {SMALL} {bound}", 2).stderr
    command(f"run - {SMALL}", 2, input=f"// ptxemu: {bound}\n{BARE_SAXPY}")
    expecting = f"// ptxemu: {SMALL} --expect y=100 {bound}\n{BARE_SAXPY}"
    command("run - --no-expect", input=expecting)
    command(f"run - --no-expect {bound}", 2, input=expecting)
