import os

import pytest

from tests.commands import PROGRAMS, command, start_python, write
from tests.kernels import kernel_text
from tests.systems import needs_terminals

BODY = """.loc 1 7 0
    setp.lt.u32 %p0, %t, 8; // \x1b[2J
    @%p0 bra SMALL;
    add.u32 %r0, %t, 100;
    bra DONE;
    .loc 1 8 0
    SMALL: cvt.rn.f32.u32 %r1, %t;
    DONE: bar.sync 0;
    mad.wide.u32 %d0, %t, 4, %out;
    st.global.u32 [%d0], %r0;
    ret;"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.ptx", kernel_text(BODY, before='.file 1 "k.cu"'))


def session(script, flags="--block 64 --arg y=u32:64", status=0, file="k.ptx"):
    """The output of each command."""
    result = command(f"debug {file} {flags}", status, input=script.replace("; ", "\n"))
    return [answer.splitlines()[1:] for answer in result.output.split("(ptxemu) ")[1:]]


def test_a_script_breaks_prints_steps_back_and_continues():
    answers = session("break 4; continue; step; print %r0; reverse-step; print %r0; continue; delete; continue")
    assert answers[:6] == [
        ["Breakpoint 1 at line 4"],
        ["Breakpoint 1 [step 5, block (0, 0, 0), warp 0, lanes 8-31]", "4     add.u32 %r0, %t, 100  // k.cu:7"],
        ["%r0 = 108..131  (lanes 8-31)", "5     bra DONE  // k.cu:7"],
        ["%r0 = 2146926583 x8, 108..131"],
        ["4     add.u32 %r0, %t, 100  // k.cu:7"],
        ["%r0 = 0x7ff77ff7"],
    ]
    assert "warp 1, lanes 0-31" in answers[6][0]
    assert answers[-1][0] == "y = u32:64" and answers[-1][-1] == "The launch finished after 21 steps."


def test_backtrace_and_warps_say_who_waits_where():
    *_, backtrace, _, _, _, warps = session("b k.cu:8; c; bt; d; b DONE warp 1; c; warps")
    assert backtrace == [
        "#0  k, line 7: cvt.rn.f32.u32 %r1, %t  // k.cu:8",
        "Divergence stack, innermost first:",
        "  lanes 0-31 meet again at line 8; lanes 8-31 came first",
        "Paths:",
        "  lanes 0-7 at line 7",
        "  lanes 8-31 at line 8 wait for the rest of the warp",
    ]
    assert warps == [
        "  block (0, 0, 0), warp 0: lanes 0-31 at line 8 wait at barrier 0, where 32 of 64 threads are",
        "* block (0, 0, 0), warp 1: lanes 0-31 at line 8",
    ]


def test_values_in_any_type():
    answers = session("b 11 warp 0; c; p r1[2]; p/x %r1[2]; p/bf16x2 %r1[2]; p %tid.x; x/2 y[8]; lane 9; x/2hx %d0")
    assert [answer[0].split(":  ")[-1] for answer in answers[2:]] == [
        "%r1[2] = 2.0",
        "%r1[2] = 0x40000000",
        "%r1[2] = [0.0,2.0]",
        "%tid.x = 0..31",
        "108  109",
        "11    ret  // k.cu:8",
        "0x6d   0x0",
    ]


def test_a_watch_shows_the_writer_and_the_change():
    assert session("watch y[9]; continue")[1][:2] == [
        "Watch 1 (y[9], 4 bytes): written by lane 9 on line 10: st.global.u32 [%d0], %r0",
        "  0 -> 109",
    ]


def test_a_fault_stops_at_the_prompt():
    fault, address, again, back = session("c; p %d0[31]; c; rs", "--block 32 --arg y=u32:31", status=1)
    assert "fault[out-of-bounds]" in fault[0] and address[0].endswith("07c")
    assert "cannot go past its fault" in again[0] and back[-1].startswith("9 ")


def test_the_listing_marks_its_place_and_holds_no_control_characters():
    listing = session("b 3; s 2; list 2,3")[-1]
    assert listing[1:] == ["=> 2         setp.lt.u32 %p0, %t, 8; // \\x1b[2J", "*  3         @%p0 bra SMALL;"]


@pytest.mark.parametrize("prelude", ["help", "c", "b 9; c; warp 0"])
def test_bad_commands_are_explained_and_the_session_goes_on(prelude):
    mistakes = (
        "nonsense; re; /x; b 999; b NOWHERE; b 4 warp 2; b 4 block; b other.cu:7; d 7; s 0; s x; s 1 2; s/x; finish; "
        "p; p %nothing; p/f64 %t; p/q %t; p/f8 %t; p %t[32]; p [; x y[64]; x/65 y; x 0; x nowhere:4; x %p0; x/0 y; "
        "x y+; watch z; x shared:0x9000; x/9999999999999999999999 y; matrix; matrix %t; list 99; l 5,x; frame 1; "
        "warp 2; block 1; lane 32; goto 0; info x; help nonsense; ²; list ²; b 4 warp 0 0; x/xx y"
    )
    answers = session(f"{prelude}; {mistakes}; help p", status=2)
    for mistake, answer in zip(mistakes.split("; "), answers[prelude.count(";") + 1 : -1], strict=True):
        assert answer[0].startswith("error: "), mistake
    assert answers[-1][0].startswith("print[/TYPE]")


def test_hopper_waits_and_work_in_flight():
    file = PROGRAMS / "hopper_gemm.ptx"
    line = next(n for n, text in enumerate(file.read_text().split("\n"), 1) if text.strip().startswith("wgmma.commit"))
    _, _, warps, matrix = map("\n".join, session(f"b {line}; c; warps; matrix d", "", file=file))
    assert "wait for the mbarrier at offset 0 of `empty`" in warps
    assert "(cp.async.bulk.tensor): 16384 bytes, for the mbarrier" in warps
    assert "(wgmma): 4 x product, not yet committed" in warps
    assert "64 x 64" in matrix and "in flight" in matrix


@needs_terminals
def test_a_terminal_has_completion_history_and_repetition():
    pytest.importorskip("readline")
    ours, theirs = os.openpty()
    arguments = ["-m", "ptxemu", "debug", "k.ptx", "--block", "32", "--arg", "u32:32"]
    process = start_python(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, environment={"TERM": "dumb"})

    def answer(keys):
        os.write(ours, keys)
        seen = b""
        while not seen.endswith(b"\n(ptxemu) "):
            seen += os.read(ours, 4096)
        return seen.decode()

    try:
        answer(b"")
        assert "Breakpoint 1 at line 7" in answer(b"brea\t SMA\t\n")
        assert "%out = " in answer(b"step\n")
        assert "%t = 0..31" in answer(b"\n")
        assert "%p0 = 1 x8" in answer(b"\x10\n")
        os.write(ours, b"quit\n")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_one_command_shows_only_so_many_elements():
    assert "the limit is 1048576" in str(session("x/1048577 y", "--block 64 --arg y=u32:2000000", status=2))
