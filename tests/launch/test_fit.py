"""The counts of registers in the comments are what `ptxas -v` says of these kernels."""

import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel

VALUES = range(100)
START = ".reg .f32 %v<100>; mad.wide.u32 %d0, %t, 4, %out;"
LOADS = "".join(f"ld.global.f32 %v{n}, [%d0+{4096 * n}];" for n in VALUES)
STORES = "".join(f"st.global.f32 [%d0+{4096 * n}], %v{99 - n};" for n in VALUES)
SUM = "mov.f32 %f0, 0.0;" + "".join(f"add.f32 %f0, %f0, %v{n};" for n in VALUES) + "st.global.f32 [%d0], %f0;"
MULTIPLES = "ld.global.f32 %f0, [%d0];" + "".join(f"mul.f32 %v{n}, %f0, {n}.5;" for n in VALUES)
LOOP = (
    "".join(f"mov.f32 %v{n}, 0.0;" for n in VALUES)
    + "mov.u32 %r0, %nctaid.x; again: ld.volatile.global.f32 %f0, [%d0];"
    + "".join(f"fma.rn.f32 %v{n}, %f0, {n}.5, %v{n};" for n in VALUES)
    + "sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;"
)
HELD = f"{LOADS} bar.sync 0; {STORES}"


def warnings_of(body, block=1024, grid=1, directives="", **options):
    launch = kernel(START + body, directives=directives)
    return launch(grid, block, [np.zeros(102400, np.float32)], **options).warnings


@pytest.mark.parametrize(
    ("body", "directives"), [(HELD, ""), (LOOP + STORES, ""), (HELD, ".maxnreg 128")], ids=range(3)
)
def test_values_that_must_all_be_held_give_one_warning(body, directives):
    [warning] = warnings_of(body, directives=directives)
    assert "at least 100 registers at line 1, but a block of 1024 threads has room for 64" in warning


@pytest.mark.parametrize(
    "body",
    [
        LOADS + SUM,  # 30
        f"{LOADS} bar.sync 0; {SUM}",  # 30
        HELD.replace("ld.global", "ld.global.nc"),  # 32
        f"{MULTIPLES} bar.sync 0; {STORES}",
    ],
    ids=range(4),
)
def test_what_ptxas_can_move_is_not_counted(body):
    assert warnings_of(body) == []


@pytest.mark.parametrize(
    ("block", "directives"), [(512, ""), (1024, ".maxntid 1024"), (1024, ".reqntid 1024"), (1024, ".maxnreg 64")]
)
def test_no_warning_if_they_fit_or_would_be_spilled(block, directives):
    assert warnings_of(HELD, block, directives=directives) == []


def test_registers_limit_a_cooperative_grid():
    [warning] = warnings_of(HELD, 512, 133, cooperative=True)
    assert "holds only 132 of the 133" in warning


@pytest.mark.parametrize(
    ("most", "step", "body", "options"),
    [
        (528, 1, "", {"shared_mem": 45670}),
        (120, 4, "", {"shared_mem": 200000, "cluster": 4}),
        (396, 1, "setmaxnreg.dec.sync.aligned.u32 24;", {}),
    ],
)
def test_the_largest_cooperative_grid(most, step, body, options):
    launch = kernel(body, directives=".maxnreg 168")
    launch(most, 128, [None], cooperative=True, **options)
    with pytest.raises(ptxemu.LaunchError, match=f"holds {most}"):
        launch(most + step, 128, [None], cooperative=True, **options)


DESCEND = """.func descend(.reg .b32 %n) {
    .local .b32 pad[64]; .reg .pred %done; .reg .b32 %m; st.local.b32 pad[%n], %n; setp.eq.u32 %done, %n, 0; @%done ret;
    sub.u32 %m, %n, 1; call descend, (%m); ld.local.b32 %m, pad[%n]; st.local.b32 [pad], %m; }"""


def test_recursion_warns_by_the_depth_that_it_reaches():
    """With 256 bytes of variables in each, an H200 ran three calls and faulted at four."""
    launch = kernel("cvt.u32.u64 %r0, %depth; call descend, (%r0);", "depth", before=DESCEND)
    assert [len(launch(4, 64, [depth]).warnings) for depth in (2, 3, 50, 2)] == [0, 1, 1, 0]
    assert "stack of 1024 bytes" in launch(1, 1, [3], sanitize=True).warnings[0]


def test_the_driver_makes_room_for_variables_but_not_for_alloca():
    assert kernel(".local .b8 big[4000]; st.local.b8 [big], 1;")(1, 1, [None]).warnings == []
    growing = kernel("alloca.u64 %d0, %size;", "size")
    assert [len(growing(1, 1, [size]).warnings) for size in (1000, 2000)] == [0, 1]
