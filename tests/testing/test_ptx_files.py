from ptxemu.testing.ptx_files import read_tests
from tests.commands import BARE_SAXPY, write


def test_a_comment_cannot_drive_the_terminal_through_the_name_of_its_test(scratch):
    [test] = read_tests(write("test_k.ptx", f"// ptxemu: --kernel \x1b[2J --expect y=1\n{BARE_SAXPY}"), {})
    assert test.name == r"\x1b[2J-1"
