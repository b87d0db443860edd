import struct

import ml_dtypes
import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel

HEADER = ".version 8.0 .target sm_80 .address_size 64"


def received(declaration, size, value):
    """The bytes that a parameter `p` holds."""
    copies = "".join(f"ld.param.u8 r, [p+{at}]; st.global.u8 [o+{at}], r;" for at in range(size))
    body = f".reg .b16 r; .reg .b64 o; ld.param.u64 o, [out]; {copies}"
    out = np.zeros(size, np.uint8)
    module = ptxemu.assemble(f"{HEADER} .entry k(.param .u8 first, .param {declaration}, .param .u64 out) {{ {body} }}")
    module.kernel()(1, 1, [0, value, out])
    return out.tobytes()


@pytest.mark.parametrize(
    ("declaration", "value", "expected"),
    [
        (".u32 p", 7, struct.pack("I", 7)),
        (".u32 p", -1, struct.pack("i", -1)),
        (".u32 p", 3.0, struct.pack("I", 3)),
        (".u64 p", np.uint64(2**64 - 1), struct.pack("q", -1)),
        (".s16 p", np.int64(-5), struct.pack("h", -5)),
        (".u8 p", True, b"\1"),
        (".f32 p", 2, struct.pack("f", 2)),
        (".f32 p", np.float64(0.1), struct.pack("f", 0.1)),
        (".f32 p", np.uint32(0x7F800001).view(np.float32), struct.pack("I", 0x7F800001)),
        (".f64 p", np.float32(0.5), struct.pack("d", 0.5)),
        (".b32 p", 1.5, struct.pack("f", 1.5)),
        (".b16 p", ml_dtypes.bfloat16(1), struct.pack("H", 0x3F80)),
        (".u64 p", None, bytes(8)),
        (".f32 p", b"abcd", b"abcd"),
        (".align 2 .b8 p[2]", np.float16(1), struct.pack("e", 1)),
        (".align 8 .b8 p[24]", (np.int8(1), (np.int16(2), np.float64(2))), struct.pack("b7xhd", 1, 2, 2)),
        (".align 16 .b8 p[16]", (np.int32(1), True), struct.pack("i?11x", 1, True)),
    ],
)  # fmt: skip
def test_what_the_kernel_receives(declaration, value, expected):
    assert received(declaration, len(expected), value) == expected


@pytest.mark.parametrize(
    ("declaration", "value", "words"),
    [
        (".u32 p", 2**32, "does not fit"),
        (".s32 p", 2**31, "does not fit"),
        (".u32 p", 1.5, "not a whole number"),
        (".u32 p", float("nan"), "not a whole number"),
        (".f32 p", 1e300, "does not fit"),
        (".f64 p", 10**400, "does not fit"),
        (".f64 p", np.zeros(1), "takes a number"),
        (".u32 p", np.zeros(1), "4 bytes, but an address is 8"),
        (".u32 p", b"abc", "4 bytes, but this bytes is 3"),
        (".u32 p", "7", "a str cannot be passed"),
        (".u64 p", 1j, "a complex cannot be passed"),
        (".u64 p", np.str_("ab"), "cannot be passed"),
        (".u64 p", [1, 2], "holds numbers"),
        (".u64 p", np.zeros((2, 3)).T, "not C-contiguous"),
        (".u64 p", np.zeros(2, ">f4"), "big-endian"),
        (".u64 p", np.array([None]), "Python objects"),
        (".align 4 .b8 p[8]", (1, 2), "size of 1 is not known"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_refused(declaration, value, words):
    with pytest.raises(ptxemu.LaunchError, match=words) as caught:
        received(declaration, 1, value)
    assert caught.value.parameter == "p"


def test_a_table_that_holds_itself_is_refused():
    table = []
    table.append(table)
    with pytest.raises(ptxemu.LaunchError, match="nested"):
        kernel("")(1, 1, [table])


@pytest.mark.parametrize(("arguments", "words"), [([None], "2 arguments, not 1"), (np.zeros(2), "a list or a tuple")])
def test_the_list_of_arguments_is_checked(arguments, words):
    with pytest.raises(ptxemu.LaunchError, match=words):
        kernel("", "a b")(1, 1, arguments)


def test_pointers_inside_a_struct_and_a_table_are_followed():
    text = f"""{HEADER} .entry k(.param .align 8 .b8 s[16]) {{ .reg .b32 n; .reg .b64 at;
        ld.param.u32 n, [s]; ld.param.u64 at, [s+8]; ld.u64 at, [at+16]; ld.u64 at, [at]; st.u32 [at], n; }}"""
    first, last = np.zeros(1, np.uint32), np.zeros(1, np.uint32)
    ptxemu.assemble(text).kernel()(1, 1, [(np.int32(9), [first, None, [last]])])
    assert (first[0], last[0]) == (0, 9)
