"""A line that is touched very often still shows its races."""

import numpy as np
import pytest

from ptxemu.observers.sanitizer.runtime import shadows
from tests.kernels import fault_of, kernel
from tests.observers.sanitizer.verdicts import outcome, verdicts

READ, WRITE = "ld.global.u32 %r1, [%out+256];", "st.global.u32 [%out+256], 7;"


def test_one_warp_that_read_early_is_remembered_among_many():
    body = """setp.ge.u32 %p0, %t, 32; @!%p0 ld.global.u32 %r0, [%out]; @!%p0 bra DONE; mov.u32 %r1, 0;
        L: and.b32 %r2, %r1, 31; and.b32 %r3, %t, 31; setp.eq.u32 %p1, %r2, %r3; @%p1 ld.global.u32 %r0, [%out];
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 200; @%p1 bra L; bar.sync 1, 224; DONE: ?
        setp.eq.u32 %p0, %t, 255; @%p0 st.global.u32 [%out], 1;"""
    assert verdicts(body, "", "bar.sync 0;", 256) == (("race", 1, 4), None)


def test_so_is_one_lane_when_the_writer_itself_reads_often():
    own_reads = "".join(f"ld.global.u32 %r0, [%out+{4 * (each % 16)}];" for each in range(48))
    body = f"""setp.eq.u32 %p0, %t, 5; @!%p0 bra ON; ld.global.u32 %r0, [%out]; ON: ? setp.ne.u32 %p0, %t, 0; @%p0 ret;
        {own_reads}
        st.global.u32 [%out], 1;"""
    assert verdicts(body, "", "bar.warp.sync -1;", 32) == (("race", 1, 3), None)


@pytest.mark.parametrize(("each", "last"), [(READ, WRITE), ("red.global.add.u32 [%out+256], 1;", WRITE)])
def test_so_is_one_block_that_does_not_release(each, last):
    body = f"""{each} setp.ne.u32 %p0, %b, ?; @%p0 fence.release.gpu;
        atom.acquire.gpu.add.u32 %r2, [%out], 1; setp.eq.u32 %p0, %r2, 199; @%p0 {last}"""
    assert [outcome(body.replace("?", block), 1, 200) for block in ("3", "200")] == ["race", ""]


@pytest.fixture
def history_bytes(monkeypatch):
    """Every history counts as large. Gives the bytes that the last launch took for it."""
    taken, refill = [], shadows.Shadows.refill
    monkeypatch.setattr(shadows, "_LARGE_HISTORY", 0)

    def counted(self, pool, *arguments, **options):
        refill(self, pool, *arguments, **options)
        taken.append(pool.end - pool.fresh)

    monkeypatch.setattr(shadows.Shadows, "refill", counted)
    monkeypatch.setenv("PTXEMU_FILTER", "never")
    return taken


def scatter(access, places, size):
    body = f"""mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 64, %t; mad.wide.u32 %d0, %r0, 4, %places;
        ld.global.u32 %r1, [%d0]; mad.wide.u32 %d1, %r1, 4, %out; {access}"""
    return kernel(body, "out places")(len(places) // 64, 64, [np.zeros(size, np.uint32), places], sanitize=True)


@pytest.mark.parametrize("access", ["red.global.add.u32 [%d1], 1;", "st.global.u32 [%d1], %r0;"])
def test_scattered_writes_take_little_more_than_their_array(history_bytes, access):
    places = np.random.default_rng(0).permutation(1 << 16).astype(np.uint32)
    assert not scatter(access, places, places.size).warnings
    assert sum(history_bytes) < 3 * places.nbytes


def test_what_ended_blocks_wrote_still_races(history_bytes):
    places = np.random.default_rng(0).permutation(1 << 12).astype(np.uint32)
    places[-1] = places[0]
    fault = fault_of(scatter, "st.global.u32 [%d1], %r0;", places, places.size)
    assert fault.kind == "race"
    assert f"both touch offset {4 * places[0]} of `out`" in fault.notes
    assert "by a block that has ended" in str(fault)
