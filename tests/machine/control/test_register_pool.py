import re

import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel


def specialised(*roles, directives=".maxnreg 168", **options):
    """Each role lists what one warpgroup does. Then they all meet, and count themselves."""
    body = "shr.u32 %r0, %t, 7;"
    for number, role in enumerate(roles):
        steps = re.sub(r"(inc|dec)(\d+)", r"setmaxnreg.\1.sync.aligned.u32 \2;", role)
        body += f"setp.ne.u32 %p0, %r0, {number}; @%p0 bra not{number}; {steps} not{number}:\n"
    launch = kernel(f"{body} bar.sync 0; red.add.u32 [%out], 1;", directives=directives, **options)

    def run(**options):
        out = np.zeros(1, np.uint32)
        launch(3, 128 * len(roles), [out], **options)
        return out[0] // 3

    return run


@pytest.mark.parametrize("options", [{}, {"sanitize": True}, {"seed": 1}])
@pytest.mark.parametrize("roles", [("dec40", "inc232", "inc232"), ("inc232", "inc232", "dec40")])
def test_an_inc_waits_for_a_dec(roles, options):
    assert specialised(*roles)(**options) == 384


def test_registers_can_be_passed_on():
    assert specialised("dec24", "inc256 dec24", "inc256 dec24")() == 384


@pytest.mark.parametrize("directives", [".maxnreg 168", ".reqntid 384 .minnctapersm 1"])
def test_a_pool_that_is_too_small_is_a_deadlock(directives):
    fault = fault_of(specialised("dec40", "inc240", "inc240", directives=directives))
    assert (fault.kind, fault.line, fault.warp) == ("deadlock", 3, 8)
    assert "72 more registers a thread, but the block's pool is 3 x 168, of which" in str(fault)
    assert "40 + 240 + 168" in str(fault)


@pytest.mark.parametrize("options", [{"directives": ""}, {"directives": ".maxntid 384"}, {"target": "sm_90a, debug"}])
def test_it_is_ignored_where_ptxas_ignores_it(options):
    assert specialised("dec40", "inc240", "inc240", **options)() == 384


def test_threads_start_with_no_more_than_the_largest_inc():
    assert specialised("dec40", "inc232", directives=".maxntid 256 .minnctapersm 1")() == 256


@pytest.mark.parametrize(("role", "held"), [("dec32 dec40", 32), ("inc168 inc96", 168)])
def test_the_wrong_direction_is_a_fault(role, held):
    fault = fault_of(specialised(role))
    assert fault.kind == "invalid-operand"
    assert fault.message.endswith(f"the warp holds {held}")


@pytest.mark.parametrize(
    ("role", "directives"), [("dec72", ".maxnreg 64"), ("inc48 dec56", ".maxnreg 64"), ("dec200", ".maxntid 384")]
)
def test_ptxas_refuses_a_dec_to_more_than_there_can_be(role, directives):
    with pytest.raises(ptxemu.AssemblyError, match="has at most"):
        specialised(role, directives=directives)


def test_the_block_must_fit_at_entry():
    with pytest.raises(
        ptxemu.LaunchError, match="starts with 176 registers, but a block of 384 threads has room for 168"
    ):
        specialised("dec40", "dec40", "dec40", directives=".maxnreg 176")()
