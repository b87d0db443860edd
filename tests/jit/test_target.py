from tests.commands import start_python


def test_the_code_for_arm_compiles_and_needs_only_the_c_library():
    output = (process := start_python("-m", "tests.jit.cross_compile")).communicate()[0]
    assert process.returncode == 0, output
    assert "memset" in output.split()
    assert set(output.split()) <= {"memset", "memmove", "memcpy"}
