"""Where whole programs cannot run, they are refused by name, and all else works."""

import platform

import pytest

from tests.commands import command, start_python, write

pytestmark = pytest.mark.usefixtures("scratch")

PROGRAM = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n"


@pytest.fixture
def on_arm(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")


@pytest.mark.parametrize("line", ["exec -- app", "exec --list", "run app.cu", "run app.cu --sanitize -- 1"])
def test_whole_programs_are_refused(on_arm, line):
    write("app.cu", PROGRAM)
    assert "Linux or WSL" in command(line, status=4).stderr


def test_the_commands_load_nothing_that_only_linux_has():
    program = """if True:
        import sys
        from ptxemu.cli import main, program
        main(["--help"], standalone_mode=False)
        print([name for name in sys.modules if name.startswith("ptxemu.host.")])"""
    assert start_python("-c", program).communicate()[0].endswith("['ptxemu.host.system']\n")


def test_output_in_an_old_code_page_spells_out_what_that_lacks():
    write("数据é.ptx", "nonsense")
    child = start_python("-m", "ptxemu", "check", "数据é.ptx", environment={"PYTHONIOENCODING": "cp1252"}, text=False)
    assert (child.communicate()[0].startswith(b"\\u6570\\u636e\xe9.ptx:1"), child.returncode) == (True, 3)
