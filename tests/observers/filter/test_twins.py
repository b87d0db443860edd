"""In a program whose compiler manages shared memory, stores of the same value are proved, and nothing else is."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu.base.source import Source
from tests.kernels import kernel
from tests.observers.filter.both_ways import SCALE, compare

_START = """.shared .align 16 .b32 cells[64]; .local .b32 kept; mov.u32 %r10, cells; shr.u32 %r11, %t, 5;
and.b32 %r12, %t, 1; mad.lo.u32 %r13, %r12, 4, %r10; setp.lt.u32 %p1, %t, 32; setp.eq.u32 %p2, %t, 0;
setp.eq.u32 %p3, %t, 33; setp.lt.u32 %p4, %t, 2; setp.eq.u32 %p5, %r11, 1;"""
_POOL = "cvt.rn.f32.u32 %f1, %t; shfl.sync.bfly.b32 %f2, %f1, {}, 31, -1; fma.rn.f32 %f1, %f1, 3.0, %f2;"
_USE = "st.local.u32 [kept], %r1;"

_GUARDS = st.sampled_from(["", "@%p1 ", "@%p2 ", "@%p3 ", "@%p4 ", "@%p5 "])
_PLACES = st.sampled_from(["[cells]", "[%r13]", "[cells + 4]"])
_VALUES = st.sampled_from(["1", "1", "1", "2", "%r11", "%r12"])
_STEPS = st.one_of(
    *[st.builds("{}st.shared.u32 {}, {};".format, _GUARDS, _PLACES, _VALUES)] * 2,
    st.builds("{}st.shared.v2.u32 [cells], {{{}, {}}};".format, _GUARDS, _VALUES, _VALUES),
    st.builds(("mov.u32 %r1, 0; {}ld.shared.u32 %r1, {};" + _USE).format, _GUARDS, _PLACES),
    st.builds("{}{}.u32 {}, 1;".format, _GUARDS, st.sampled_from(["red.shared.max", "st.volatile.shared"]), _PLACES),
    st.sampled_from(["bar.sync 0;", "bar.warp.sync -1;"]),
)


def _compare(body, *, is_managed=True, **options):
    with mock.patch.object(Source, "is_managed", is_managed):
        return compare(kernel(_START + body), 1, 64, lambda: [np.zeros(1, np.uint32)], **options)


@pytest.mark.parametrize("fuse", ["never", "always"])
@pytest.mark.parametrize(
    "store",
    [
        "st.shared.u32 [cells], 7;",
        "st.shared.u32 [%r13], %r12;",
        _POOL.format(1) + "@%p4 st.shared.f32 [cells], %f1;",
        "@%p1 st.shared.u32 [cells], 7; bar.warp.sync -1; @%p1 ld.shared.u32 %r1, [cells];",
    ],
)
def test_twins_are_proved_only_where_they_draw_no_warning(store, fuse):
    body = f"{store} bar.sync 0; ld.shared.u32 %r1, [cells]; {_USE}"
    assert _compare(body, fuse=fuse) == (True, [])
    assert _compare(body, is_managed=False).reports


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.u32 [cells], %r11;",
        "@%p4 st.shared.u32 [cells], %t;",
        _POOL.format(2) + "@%p4 st.shared.f32 [cells], %f1;",
        "@%p2 st.shared.u32 [cells], 1; @%p4 st.shared.u32 [cells], 2;",
        # The second warp changes one word, and repeats one that the first has read.
        f"@%p2 st.shared.u32 [cells], 1; mov.u32 %r1, 0; @%p2 ld.shared.u32 %r1, [cells]; {_USE}"
        "add.u32 %r2, %r12, 1; @%p5 st.shared.u32 [%r13], %r2;",
    ],
)
def test_stores_that_are_no_twins_are_reported(body):
    assert _compare(body).reports


@settings(max_examples=60 * SCALE)
@given(st.booleans(), st.lists(_STEPS, min_size=2, max_size=5))
def test_no_history_that_is_reported_is_proved(is_set, steps):
    found = _compare("@%p2 st.shared.v2.u32 [cells], {1, 1}; bar.sync 0;" * is_set + "\n".join(steps))
    assert not (found.is_proved and found.reports)
