import functools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import kernel

ABSENT = 0xFFFFFFFF
WIDTHS = {1: ("u8", "%r3"), 4: ("u32", "%r3"), 8: ("u64", "%d3"), 16: ("v2.u64", "{%d3, %d4}")}


def reference_wavefronts(offsets, width, is_load):
    """The count and the ideal, word by word. `offsets` has None for lanes that do not take part."""

    def paired(distance):
        pairs = ((offsets[lane], offsets[lane ^ distance]) for lane in range(32))
        return all(a == b or None in (a, b) for a, b in pairs)

    lanes = min(32, 128 // width)
    if is_load and width > 4 and (paired(1) or paired(2)):
        lanes *= 2
    depths = []
    for first in range(0, 32, lanes):
        words = {byte // 4 for at in offsets[first : first + lanes] if at is not None for byte in range(at, at + width)}
        depths += [max(Counter(word % 32 for word in words).values())] if words else []
    return sum(depths), len(depths)


def reference_sectors(offsets, width):
    touched = {byte for at in offsets if at is not None for byte in range(at, at + width)}
    return len({byte // 32 for byte in touched}), -(-len(touched) // 32)


@functools.cache
def accessor(width):
    """Each warp loads and stores at its own offsets: in shared memory, and through generic addresses in global."""
    type, data = WIDTHS[width]
    return kernel(
        f""".shared .align 16 .b8 tile[4096];
        mad.wide.u32 %d0, %t, 4, %offsets; ld.global.u32 %r0, [%d0]; setp.ne.u32 %p0, %r0, {ABSENT};
        mov.u32 %r1, tile; add.u32 %r1, %r1, %r0; mad.wide.u32 %d1, %r0, 1, %data;
        @%p0 ld.shared.{type} {data}, [%r1];
        @%p0 st.shared.{type} [%r1], {data};
        @%p0 st.{type} [%d1], {data};""",
        "offsets data",
    )


@st.composite
def patterns(draw, width):
    count = 4096 // width
    shape = draw(st.sampled_from(["random", "strided", "xor 1", "xor 2"]))
    elements = draw(st.lists(st.integers(0, draw(st.sampled_from([3, 40, count - 1]))), min_size=32, max_size=32))
    if shape == "strided":
        elements = [(elements[0] + lane * elements[1]) % count for lane in range(32)]
    elif shape != "random":
        elements = [elements[lane & ~int(shape[-1])] for lane in range(32)]
    mask = draw(st.sampled_from([0xFFFFFFFF, 0xFF00FF]) | st.integers(0, 0xFFFFFFFF))
    offsets = [element * width if mask >> lane & 1 else None for lane, element in enumerate(elements)]
    # The second warp has the same pattern a little further on, so a remembered cost is put to the test.
    shift = draw(st.integers(0, 8)) * width
    return [offsets, [at if at is None else (at + shift) % 4096 for at in offsets]]


@pytest.mark.parametrize("width", WIDTHS)
@given(data=st.data())
def test_costs_match_a_plain_reference(width, data):
    warps = data.draw(patterns(width))
    offsets = np.array([[ABSENT if at is None else at for at in warp] for warp in warps], np.uint32)
    counters = accessor(width)(1, 64, [offsets, np.zeros(4096, np.uint8)], profile=True).counters
    expected = {
        "shared_load_wavefronts": [reference_wavefronts(warp, width, True) for warp in warps],
        "shared_store_wavefronts": [reference_wavefronts(warp, width, False) for warp in warps],
        "global_store_sectors": [reference_sectors(warp, width) for warp in warps],
    }
    for name, costs in expected.items():
        assert [counters[name], counters[f"{name}_ideal"]] == np.sum(costs, axis=0).tolist(), name


@pytest.mark.parametrize(
    ("width", "element", "load", "store"),
    [(4, lambda lane: 32 * lane, 32, 32), (16, lambda lane: 0, 2, 4), (8, lambda lane: lane % 4, 2, 2)],
)
def test_counts_measured_with_nsight_compute(width, element, load, store):
    offsets = np.array([element(lane) * width for lane in range(32)], np.uint32)
    counters = accessor(width)(1, 32, [offsets, np.zeros(4096, np.uint8)], profile=True).counters
    assert (counters["shared_load_wavefronts"], counters["shared_store_wavefronts"]) == (load, store)


def test_a_generic_access_is_priced_by_where_each_lane_points():
    mixed = kernel(
        """.shared .align 4 .b8 tile[4096]; cvta.shared.u64 %d0, tile; setp.lt.u32 %p0, %t, 5;
        selp.b64 %d0, %d0, %out, %p0; mad.wide.u32 %d1, %t, 128, %d0; st.u32 [%d1], %t;"""
    )
    counters = mixed(1, 32, [np.zeros(1024, np.uint32)], profile=True).counters
    assert (counters["shared_store_wavefronts"], counters["global_store_sectors"]) == (5, 27)
