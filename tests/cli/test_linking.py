"""`--link`, and that every tool names the file of a line. The two files have code on the same line numbers."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from tests.commands import command, write
from tests.systems import native

MAIN = """.version 8.0
.target sm_90
.address_size 64
.extern .func put(.reg .b64 p, .reg .b32 value);
.global .u32 own = 1;
.visible .entry k(.param .u64 out) {
    .reg .b64 p; .reg .b32 t;
    ld.param.u64 p, [out];
    mov.u32 t, %tid.x;
    call put, (p, t);
    ld.global.u32 t, [p]; nanosleep.u32 t;
}
"""
LIBRARY = """.version 8.0
.target sm_90
.address_size 64
.visible .func unused() { ret; }
.global .u32 own = 40;
.visible .func put(.reg .b64 p, .reg .b32 value) {
    .reg .b32 a; .reg .b64 q;
    ld.global.u32 a, [own];
    mad.wide.u32 q, value, 4, p;
    st.global.u32 [q], a;
}
"""
LAUNCH = "main.ptx --link lib.ptx --arg out=u32:64"
COMMENT = "// ptxemu: --link ../lib.ptx --block 1 --arg out=u32:1 --expect out=u32:1:40\n"


@pytest.fixture(autouse=True)
def linked(scratch):
    return ptxemu.link([write("main.ptx", MAIN), write("lib.ptx", LIBRARY)]).kernel()


def test_comments_link_relative_to_their_file_and_flags_override_them():
    write("tests/test_k.ptx", MAIN + COMMENT)
    write("other.ptx", LIBRARY.replace("40", "41"))
    assert "ok" in command("run tests/test_k.ptx").stderr
    assert "1 passed" in command("test tests").stdout
    assert native("tests/test_k.ptx + tests/../lib.ptx") in command(native("check tests/test_k.ptx")).stdout
    command("run tests/test_k.ptx --link other.ptx", status=1)
    command("test tests --link other.ptx", status=1)


def test_a_lone_file_is_refused_by_name():
    for line in "check main.ptx", "run main.ptx --block 1 --arg u32:1", "disasm main.ptx":
        report = command(line, status=3).stderr
        assert report.count("main.ptx:4") == 1 and "`put`" in report and "--link" in report
    command("check main.ptx --link lib.ptx")
    assert "missing.ptx" in command("check main.ptx --link missing.ptx", status=2).stderr


@pytest.mark.parametrize("output", ["--save out=lib.ptx", "--trace lib.ptx", "--report lib.ptx"])
def test_no_output_replaces_a_linked_file(output):
    command(f"run {LAUNCH} --block 1 {output}", status=2)
    assert Path("lib.ptx").read_text() == LIBRARY


def test_a_fault(linked):
    with pytest.raises(ptxemu.KernelFault) as raised:
        linked(1, 2, [np.zeros(1, np.uint32)])
    assert str(raised.value).startswith("lib.ptx:10:5") and "st.global.u32 [q], a;" in str(raised.value)
    assert "called from line 10 of main.ptx in k" in raised.value.notes


def test_a_race_between_files():
    fault = json.loads(command(f"run {LAUNCH} --block 64 --sanitize --json", status=1).stdout)["faults"][0]
    assert [fault[key] for key in ("file", "line", "other_file", "other_line")] == ["main.ptx", 11, "lib.ptx", 10]
    assert "on line 10 of lib.ptx" in fault["message"] and "st.global.u32 [q], a" in fault["notes"][-1]
    for ignored, status in ("10", 1), ("lib.ptx:11", 1), ("lib.ptx:10", 0), ("main.ptx:11", 0), ("11", 0):
        command(f"run {LAUNCH} --block 64 --ignore-line {ignored}", status=status)


def test_a_profile_and_its_report(linked):
    profile = linked(1, 32, [np.zeros(32, np.uint32)], profile=True).profile
    assert profile[9].instruction.startswith("mov") and profile[9].file is None
    theirs = profile["lib.ptx:9"]
    assert (theirs.file, theirs.line) == ("lib.ptx", 9) and theirs.instruction.startswith("mad")
    assert re.search(r"lib\.ptx:10 .* st\.global", str(profile))
    command(f"run {LAUNCH} --block 32 --report page.html")
    page = Path("page.html").read_text()
    rows = dict(re.findall(r'<tr id="L(.*?)"(.*?)</tr>', page, re.DOTALL))
    assert "mad.wide" in rows["lib.ptx-3A9"] and "mov.u32" in rows["9"] and "heat" not in rows["lib.ptx-3A4"]


@pytest.mark.parametrize("name", ["trace.txt", "trace.jsonl"])
def test_a_trace(name):
    module = ptxemu.link(["main.ptx", write("a; b.ptx", LIBRARY)])
    module.kernel()(1, 1, [out := np.zeros(1, np.uint32)], trace=name)
    places = {(each.get("file"), each["line"]): each["instruction"] for each in ptxemu.read_trace(name)}
    assert places[None, 9].startswith("mov") and places["a; b.ptx", 9].startswith("mad")
    module.kernel()(1, 1, [out], trace=ptxemu.Trace(name, lines=9))
    assert [each["instruction"][:3] for each in ptxemu.read_trace(name)] == ["mov"]


def test_coverage():
    write("tests/test_k.ptx", MAIN + COMMENT)
    command("test tests --lcov lcov.info")
    records = {each.split()[0]: each for each in Path("lcov.info").read_text().split("end_of_record\n")[:-1]}
    assert "DA:4,0\nDA:8,1\nDA:9,1\nDA:10,1\nLF" in records["SF:lib.ptx"]
    assert "DA:8,1\nDA:9,1\nDA:10,1\nDA:11,1\nLF" in records[native("SF:tests/test_k.ptx")]


def test_disasm():
    kernel, function = command("disasm main.ptx --link lib.ptx").stdout.split("function put in lib.ptx")
    assert re.search(r" 9 +mov", kernel) and re.search(r" 9 +mad", function)


def test_a_capture_is_checked_and_listed_with_its_other_files():
    command(f"run {LAUNCH} --block 1 --capture kept")
    assert "k(out: .u64)" in command("check kept").stdout and "function put in" in command("disasm kept").stdout


def test_the_debugger(linked):
    with ptxemu.Debugger(linked, 1, 1, [np.zeros(1, np.uint32)]) as debugger:
        debugger.break_at(9)
        debugger.break_at("lib.ptx:9")
        stops = [debugger.resume() for _ in range(2)]
        assert [(each.file, each.line) for each in stops] == [(None, 9), ("lib.ptx", 9)]
    script = "x own\nbreak put\ncontinue\nbacktrace\nlist\nx own\n"
    shown = command(f"debug {LAUNCH} --block 1", input=script).stdout
    assert "put, line 8 of lib.ptx: ld.global.u32 a, [own]" in shown and "k, line 10 of main.ptx: call put" in shown
    assert re.search(r"=> 8 +ld\.global\.u32 a", shown)
    assert re.findall(r"0x\w+: +(\d+)", shown) == ["1", "40"]


def test_the_heap_names_the_file_of_a_malloc():
    malloc = ".extern .func (.reg .b64 p) malloc(.reg .b64 size); .global .u32 own"
    text = LIBRARY.replace(".global .u32 own", malloc).replace("mad.wide.u32 q, value, 4, p", "call (q), malloc, (2)")
    write("lib.ptx", text)
    assert "`malloc` on line 9 of lib.ptx" in command(f"run {LAUNCH} --block 1", status=1).stderr
