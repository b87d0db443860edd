from tests.commands import PROGRAMS, SAXPY, command, write
from tests.kernels import kernel_text


def test_it_lists_kernels_parameters_and_shared_memory():
    assert command("check -", input=(PROGRAMS / "transpose_padded.ptx").read_text()).stdout.splitlines() == [
        "<stdin>: sm_80, 1 kernel",
        "  transpose_padded(rows: .u32, columns: .u32, in: .u64, out: .u64)",
        f"    shared memory: {32 * 33 * 4} bytes (tile: {32 * 33 * 4})",
        "    .reqntid 32, 32",
    ]


def test_all_errors_of_all_files_are_reported(scratch):
    write("bad.ptx", kernel_text("addd.u32 %r1, 1, 1;\nmov.u32 %nothing, 1;"))
    write("good.ptx", "\ufeff" + SAXPY)
    result = command("check bad.ptx good.ptx", 3)
    assert "bad.ptx:1:" in result.stderr
    assert "bad.ptx:2:" in result.stderr
    assert "good.ptx: warning: the file starts with a byte-order mark" in result.stderr
    assert "saxpy(n: .u32" in result.stdout


def test_an_unsupported_feature_blocks_only_its_kernel():
    text = kernel_text("multimem.st.b32 [%d1], %r1;", target="sm_100") + ".entry fine() { ret; }"
    result = command("check -", 4, input=text)
    assert "needs " in result.stdout.partition("fine")[0]
    assert "fine()\n    shared memory: 0 bytes" in result.stdout
    assert "<stdin>:1:" in result.stderr
