import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS, command
from tests.isa.tensor.tcgen05.products import SAMPLES, Prepared

GEMM = PROGRAMS / "blackwell_gemm.ptx"


def line_of(text, lines):
    return next(number for number, line in enumerate(lines.splitlines(), 1) if line.strip().startswith(text))


@pytest.mark.parametrize("case", SAMPLES)
def test_the_matrices_of_a_product_are_read_from_where_it_finds_them(case):
    prepared = Prepared(case)
    kernel, arguments, options = prepared.bench.launch(**prepared.operands)
    with ptxemu.Debugger(kernel, *arguments, **options) as debugger:
        debugger.break_at("PRODUCT")
        debugger.resume()
        for name in "abc":
            np.testing.assert_array_equal(debugger.matrix(name).astype(float), getattr(prepared, name))


def test_a_session_at_a_product_and_at_a_load():
    product, wait = (line_of(each, GEMM.read_text()) for each in ("tcgen05.mma", "tcgen05.wait"))
    script = [f"break {product}", "continue", "step", "info warps", "delete", f"break {wait}", "continue"]
    script += ["matrix %sum0", "x/2f tensor:%address+1", "x/2f tensor:[64,1]", "x tensor:[0,400]", "watch tensor:0"]
    output = command(
        f"debug {GEMM} --arg a=tensormap:f16:200x320:arange+box=64,128+swizzle=128", 2, input="\n".join(script)
    )
    answers = [" ".join(each.split()) for each in output.output.split("(ptxemu) ")[1:]]
    assert f"in flight from line {product} (tcgen05.mma)" in answers[3]
    # The first carrier has row 64 onwards, and f16 counts in sixteens there.
    assert "32 x 4" in answers[7] and "1: 20800 20800" in answers[7]
    assert all("tensor:[64,1]: 20480.0 20480.0" in each for each in answers[8:10])
    assert "the block holds columns 0-127" in answers[10]
    assert "cannot be watched" in answers[11]
