import functools
import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu.base import limits
from tests.kernels import fault_of, kernel

VPRINTF = ".extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 values);"


@functools.cache
def printer(body=""):
    code = f"{body} call (%r0), vprintf, (%format, %values); st.global.u32 [%count], %r0;"
    return kernel(code, "format values count", before=VPRINTF)


def text(string):
    return np.frombuffer(string.encode() + b"\0", np.uint8)


def printf(format, codes="", *values):
    """`codes` lay the values out as the `struct` module does. Returns the result, and what vprintf returned."""
    count = np.zeros(1, np.int32)
    return printer()(1, 1, [text(format), np.frombuffer(struct.pack(codes, *values), np.uint8), count]), count[0]


# Recorded on an H100.
@pytest.mark.parametrize(
    ("format", "codes", "values", "printed"),
    [
        ("%p|%20p|%-8p|%+p|%.8p", "5Q", (0, 255, 1, 255, 255), f"(nil)|{'0xff':>20}|0x1     |+0xff|0x000000ff"),
        ("%s|%.3s|%10s|", "3Q", (0, 0, 0), "(null)||    (null)|"),
        ("a%*db|%d", "3i", (5, 42, 7), "a   42b|7"),
        ("%y %d %%d %5%", "i", (1,), "%y 1 %d %"),
        ("abc%", "", (), "abc%"),
        ("[%c][%5c][%05c]", "3i", (0, 321, 65), "[\0][    A][    A]"),
        ("%#o %#x %#.0o %.0d|%+u|% x", "6i", (0, 0, 0, 0, 5, 5), "0 0 0 |5|5"),
        ("%08.3d|%-08d", "2i", (5, 5), "     005|5       "),
        ("%#g|%010f|%010f", "3d", (1, math.inf, -1.5), "1.00000|       inf|-01.500000"),
        ("%f %+f %f", "3Q", (2**64 - 1, 2**64 - 1, 0x7FF8 << 48), "-nan -nan nan"),
        ("%#a %.0a %.0a %.1a", "4d", (1, 1.5, 2.5, 1.96875), "0x1.p+0 0x2p+0 0x1p+1 0x2.0p+0"),
        ("%a %020a", "2d", (5e-324, 1.5), "0x0.0000000000001p-1022 0x0000000000001.8p+0"),
    ],
)  # fmt: skip
def test_corners(format, codes, values, printed):
    result, count = printf(format, codes, *values)
    assert (result.stdout, count, result.warnings) == (printed, len(values), [])


@settings(max_examples=100)
@given(
    st.text("-+ 0", max_size=3), st.sampled_from(["", "1", "12"]), st.sampled_from(["", ".0", ".3", ".20"]),
    st.sampled_from("feEgG"), st.floats(allow_nan=False, allow_infinity=False), st.integers(-(2**63), 2**63 - 1),
)  # fmt: skip
def test_numbers_agree_with_python(flags, width, precision, letter, real, whole):
    short = (whole + 2**15) % 2**16 - 2**15
    expected = f"%d %{flags}{width}{precision}{letter} %{flags}{width}d %X" % (short, real, whole, whole % 2**32)
    format = f"%hd %{flags}{width}{precision}{letter} %{flags}{width}lld %X"
    assert printf(format, "IdqI", whole % 2**32, real, whole, whole % 2**32)[0].stdout == expected


@pytest.mark.parametrize("conversion", ["%zu", "%hhd", "%jd", "%td", "%Lf", "%'d", "%.*f"])
def test_what_a_gpu_would_garble_is_a_fault(conversion):
    fault = fault_of(printf, f"ok {conversion}", "2Q", 1, 2)
    assert (fault.kind, fault.stdout) == ("invalid-operand", "ok ")
    assert f"`{conversion}`" in fault.message


def test_a_gpu_prints_at_most_32_values():
    assert printf("%d" * 32, "32i", *[7] * 32)[0].stdout == "7" * 32
    assert "after 32 values" in fault_of(printf, "%d" * 33, "33i", *range(33)).message


def test_a_null_format_prints_nothing():
    count = np.zeros(1, np.int32)
    assert (printer()(1, 1, [None, None, count]).stdout, count[0]) == ("", -1)


def test_threads_print_in_order_from_their_own_local_memory():
    body = """.local .align 8 .u32 l[2]; mov.u32 %r1, %ctaid.x; st.local.v2.u32 [l], {%r1, %t};
        cvta.local.u64 %values, l;"""
    result = printer(body)(40, 33, [text("%d.%d "), None, np.zeros(1, np.int32)])
    assert result.stdout == "".join(f"{block}.{thread} " for block in range(40) for thread in range(33))


@pytest.mark.parametrize(
    "setup",
    [
        ".shared .u32 s; st.shared.u32 [s], 0x61616161; cvta.shared.u64 %d0, s;",
        ".local .u32 s; cvta.local.u64 %d0, s; add.u64 %d0, %d0, 1000000;",
        "ld.u64 %d0, [%values];",
    ],
    ids=["shared", "local", "global"],
)
def test_a_string_may_not_run_out_of_its_memory(setup):
    unterminated = np.frombuffer(b"aaaa", np.uint8)
    fault = fault_of(printer(f"{setup} st.u64 [%values], %d0;"), 1, 1, [text("ok %s"), [unterminated], None])
    assert (fault.kind, fault.line, fault.stdout) == ("out-of-bounds", 1, "ok ")


def test_a_precision_bounds_what_is_read():
    arguments = [text("%.4s|%6.2s|é"), [np.frombuffer(b"abcd", np.uint8)] * 2, np.zeros(1, np.int32)]
    assert printer()(1, 1, arguments).stdout == "abcd|    ab|é"


def test_missing_values_are_a_fault():
    assert fault_of(printf, "%d %d", "i", 1).kind == "out-of-bounds"


def test_output_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PRINTED_BYTES", 10)
    assert printf("%10d", "i", 1)[0].warnings == []
    fault = fault_of(printf, "abc%999999999d%d", "2i", 1, 2)
    assert (fault.kind, fault.stdout) == ("output-limit", "abc" + " " * 7)
