import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel

ASSERTFAIL = ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);"


def test_a_failed_assertion_gives_its_text_and_both_places():
    check = kernel(
        """setp.gt.u32 %p0, %t, 33;
        @%p0 call __assertfail, (%text, %file, 17, %function, 1);""",
        "text file function",
        before=ASSERTFAIL,
    )
    strings = [np.frombuffer(text + b"\0", np.uint8) for text in (b"i < n\x1b", b"scan.cu", b"void scan()")]
    check(1, 34, strings)
    fault = fault_of(check, 1, 36, strings)
    assert (fault.kind, fault.line, fault.warp, fault.lanes) == ("assert", 2, 1, (2, 3))
    assert "assertion `i < n" in str(fault) and "scan.cu:17, in void scan()" in str(fault)
    assert "\x1b" not in str(fault)


def test_a_supplied_function_must_be_declared_with_its_types():
    with pytest.raises(ptxemu.AssemblyError, match="wrong types"):
        kernel("call free, (%t);", before=".extern .func free(.param .b32 p);")
