import pickle

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS, command
from tests.kernels import kernel


@pytest.mark.parametrize(("name", "wavefronts"), [("transpose", 32), ("transpose_padded", 1)])
def test_the_transposes(name, wavefronts):
    matrix, out = np.arange(64 * 96, dtype=np.float32).reshape(64, 96), np.zeros((96, 64), np.float32)
    result = ptxemu.load(PROGRAMS / f"{name}.ptx").kernel()((3, 2), (32, 32), [64, 96, matrix, out], profile=True)
    assert (out == matrix.T).all()
    assert result.counters["shared_load_wavefronts"] == wavefronts * result.counters["shared_load_requests"] > 0
    assert (
        f"wavefronts ({wavefronts} an access)" in command(f"run {PROGRAMS / name}.ptx --profile").stdout.split("\n")[1]
    )


def test_executions_lanes_and_branches_by_line():
    body = """
    setp.lt.u32 %p0, %t, 8;
    @%p0 bra SKIP;
    add.u32 %r0, %t, 1;
    SKIP: @%p0 add.u32 %r0, %t, 1;
    @%p0 exit;
    add.u32 %r0, %t, 1; add.u32 %r0, %t, 1;"""
    result = pickle.loads(pickle.dumps(kernel(body)(3, 64, [np.zeros(1)], profile=True)))
    lines = [result.profile[line] for line in range(2, 8)]
    assert [each.executions for each in lines] == [6, 6, 6, 6, 6, 12]
    assert [each.occupancy for each in lines] == [1, 1, 56 / 64, 8 / 64, 8 / 64, 56 / 64]
    assert next(iter(result.profile)) == 3
    assert (result.counters["branches"], result.counters["divergent_branches"]) == (6, 3)


def test_a_conflict_says_which_lanes_hit_which_banks():
    body = ".shared .b32 tile[64]; mov.u32 %r0, tile; mad.lo.u32 %r0, %t, 8, %r0;\nst.shared.u32 [%r0], %t;"
    profile = kernel(body)(1, 32, [np.zeros(1)], profile=True).profile
    assert (profile[2].wavefronts, profile[2].ideal_wavefronts) == (2, 1)
    assert [sorted(lanes.values()) for lanes in profile[2].conflict.banks().values()] == [
        [[lane], [lane + 16]] for lane in range(16)
    ]
    assert "bank 30  2 addresses   lanes 15, 31" in str(profile)


def test_without_the_option_there_are_no_counts():
    result = kernel("")(1, 32, [np.zeros(1)])
    assert result.counters == {} and result.profile is None


def test_what_is_not_priced_says_so():
    load = "wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {%r0, %r1, %r2, %r3}, [tile], 64;"
    profile = kernel(f".shared .align 32 .b16 tile[1024];\n{load}")(1, 64, [np.zeros(1)], profile=True).profile
    assert profile.counters["unpriced_accesses"] == 2
    assert "not priced" in profile[2].remark
