import sys

import pytest

from tests.commands import start_python

MACH_O_FOR_ARM64 = "cffaedfe0c000001"


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for macOS with the linker and C library of Linux")
def test_the_code_for_apple_silicon_links_and_needs_only_the_c_library():
    output = (process := start_python("-m", "tests.jit.cross_compile")).communicate()[0]
    assert process.returncode == 0, output
    assert set(output.split()) == {MACH_O_FOR_ARM64}
