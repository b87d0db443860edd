import gzip
import re
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS, SAXPY, command, write
from tests.kernels import kernel_text


@pytest.fixture(autouse=True)
def first_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.ptx", SAXPY)
    command("run k.ptx --no-expect --trace a.txt")


def test_formats_do_not_matter():
    command("run k.ptx --trace b.jsonl.gz")
    assert command("diff a.txt b.jsonl.gz").stdout.startswith("the traces are alike")


def test_it_names_the_step_the_register_and_the_lanes():
    command("run k.ptx --no-expect --arg n=998 --trace b.jsonl --trace-register past_end")
    command("run k.ptx --no-expect --trace a.txt --trace-register past_end")
    lines = command("diff a.txt b.jsonl", 1).stdout.splitlines()
    assert lines[0].endswith("after 31 alike records")
    assert lines[-3].startswith("- ") and lines[-3].endswith("%past_end = 0 x8, 1 x24")
    assert lines[-1] == "%past_end differs in lanes 6-7: lane 6 has 0 against 1"


def test_zeros_of_different_signs_differ():
    command("run k.ptx --no-expect --arg a=0.0 --trace a.txt")
    command("run k.ptx --no-expect --arg a=-0.0 --trace b.txt")
    assert "lane 0 has 0.0 against -0.0" in command("diff a.txt b.txt", 1).stdout


def test_one_may_end_early():
    command("run k.ptx --trace b.txt --trace-limit 5")
    assert "+ (b.txt ends here)" in command("diff a.txt b.txt", 1).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a trace"),
        (lambda data: SAXPY.encode(), "is not a trace"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "version 2"),
        (lambda data: data[:-5], "not a whole trace record"),
        (lambda data: data.replace(b"0..31", b"0..30"), "line 4 of `b` is not"),
        (lambda data: data[2:], "line 2 of `b` is not"),
        (lambda data: gzip.compress(data)[:-30], "cannot read `b`"),
    ],
)
def test_a_damaged_trace_is_a_clear_error(damage, message):
    Path("b").write_bytes(damage(Path("a.txt").read_bytes()))
    assert message in command("diff a.txt b", 2).stderr


def test_pointers_to_the_same_place_of_an_argument_are_alike():
    saxpy = ptxemu.load("k.ptx").kernel()
    for name in "a.txt", "b.jsonl":
        saxpy(1, 32, [32, 2.0, *(np.ones(32, np.float32) for _ in "xy")], trace=name)
    assert command("diff a.txt b.jsonl").stdout.startswith("the traces are alike")
    saxpy(1, 32, [32, 2.0, x := np.ones(32, np.float32), x], trace="b.jsonl")
    assert "differs in lanes 0-31" in command("diff a.txt b.jsonl", 1).stdout


def test_lines_comments_and_names_do_not_matter():
    text = (PROGRAMS / "divergence.ptx").read_text()
    write("one.ptx", text)
    head, brace, body = text.partition("\n{")
    renamed = re.sub(r"%(?!tid|ntid|ctaid|laneid)(\w+)", r"%my_\1", re.sub(r"\b(loop|odd|next|done)\b", r"AT_\1", body))
    assert renamed.count("AT_") > 2 and "%my_" in renamed
    write("other.ptx", f"// a comment\n{head}{brace}{renamed}".replace(";\n", ";\n\n"))
    command("run one.ptx --trace a.txt")
    command("run other.ptx --trace b.jsonl")
    assert command("diff a.txt b.jsonl").stdout.startswith("the traces are alike")


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ("st.global.u32 [%out], %r0;", "st.global.u32 [%out], %r1;", "the operands differ"),
        ("st.global.u32 [%out], 1;", "st.global.u32 [%out], 2;", "the operands differ"),
        ("atom.global.add.u32 %r2, [%out], %r0;", "atom.global.add.u32 %r2, [%out], %r1;", "the operands differ"),
        ("add.u32 %r2, %r0, 1;", "add.u32 %r3, %r1, 1;", "%r2 differs in lane 0: lane 0 has 2 against 3"),
        ("add.u32 %r2, %r0, 0;", "sub.u32 %r2, %r0, 0;", "the instruction differs"),
    ],
)
def test_steps_that_do_something_else_part(first, second, difference):
    for name, body in ("a", first), ("b", f"\n{second}"):
        write("k.ptx", kernel_text(f"mov.u32 %r0, 1; mov.u32 %r1, 2; {body}"))
        command(f"run k.ptx --block 1 --arg u32:1 --trace {name}.txt")
    lines = command("diff a.txt b.txt", 1).stdout.splitlines()
    assert "line 1 of a.txt and line 2 of b.txt" in lines[0] and lines[-1] == difference
