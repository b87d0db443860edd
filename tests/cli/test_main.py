import re

import pytest

import ptxemu
from ptxemu.cli import launching
from tests.commands import PROGRAMS, command, start_python


def test_version():
    assert command("--version").stdout == f"ptxemu {ptxemu.__version__}\n"


def test_every_command_has_help():
    groups = command("--help").stdout.partition("Run and test:\n")[2]
    names = re.findall(r"^  ([a-z]+)  ", groups, re.MULTILINE)
    assert {"run", "test", "why", "check", "disasm", "isa", "examples"} <= set(names)
    assert "..." not in groups
    for name in names:
        assert f"Usage: ptxemu {name}" in command(f"{name} --help").stdout


def test_a_misspelt_command_gets_a_hint():
    assert "did you mean `run`" in command("rnu", 2).stderr


@pytest.mark.parametrize(("typed", "offered"), [("ptxemu disa", "plain,disasm"), ("ptxemu run --gri", "plain,--grid")])
def test_shell_completion(typed, offered):
    asking = {"_PTXEMU_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert command("", env=asking).stdout.split() == [offered]


@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_no_color(no_color, colored):
    assert ("\x1b[" in command("run missing.ptx", 2, color=True, env={"NO_COLOR": no_color}).stderr) == colored


def test_text_from_the_user_cannot_drive_the_terminal():
    assert "\x1b]" not in command("run - --grid '\x1b]0;title'", 2, color=True).stderr


def test_a_bug_of_ours_says_so(monkeypatch):
    monkeypatch.setattr(launching, "read_file", lambda file: 1 / 0)
    assert "this is a bug in ptxemu" in command("run any.ptx", 5).stderr


def test_a_plain_run_imports_no_extras():
    child = start_python("-X", "importtime", "-m", "ptxemu", "run", PROGRAMS / "saxpy.ptx")
    imported = {line.rpartition("|")[2].strip() for line in child.communicate()[0].splitlines()}
    assert child.returncode == 0
    assert "numpy" in imported
    assert not imported & {"rich", "ml_dtypes", "jinja2", "hypothesis", "pytest"}
