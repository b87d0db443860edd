"""Accesses of 256 bits, `st.bulk`, and bulk copies that leave some bytes out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.isa.test_mbarrier import wait
from tests.kernels import UNWRITTEN, fault_of, kernel

TILE = ".shared .align 16 .b8 tile[32]; .shared .align 8 .b64 bar;"
FILL = "ld.global.v4.b64 {%d1, %d2, %d3, %d4}, [%data]; st.shared.v2.b64 [tile], {%d1, %d2};"
FILL += "st.shared.v2.b64 [tile + 16], {%d3, %d4}; fence.proxy.async;"
SHOW = "ld.shared.v2.b64 {%d1, %d2}, [tile]; ld.shared.v2.b64 {%d3, %d4}, [tile + 16];"
SHOW += "st.global.v4.b64 [%out], {%d1, %d2, %d3, %d4};"
DATA = np.arange(1, 65, dtype=np.uint8)


def run(body, threads=1, data=DATA, **options):
    out = np.zeros(32, np.uint8)
    kernel(body, "data out", target="sm_100a", version=9.4)(1, threads, [data, out], chip="b200", **options)
    return out


def test_a_sink_is_not_stored_and_races_with_nothing():
    body = """ld.global.v8.b32 {%r0, %r1, %r2, %r3, _, _, %r6, %r7}, [%data]; setp.eq.u32 %p0, %t, 0;
        @%p0 st.global.v8.b32 [%out], {%r0, _, %r2, _, _, _, _, %r7};
        @!%p0 st.global.v8.b32 [%out], {_, %r1, _, _, _, _, %r6, _};"""
    expected = DATA[:32].view(np.uint32) * np.array([1, 1, 1, 0, 0, 0, 1, 1], np.uint32)
    assert run(body, 2, sanitize=True).tobytes() == expected.tobytes()
    assert fault_of(run, body.replace("%r6, _}", "%r6, %r0}"), 2, sanitize=True).kind == "race"


def test_256_bits_are_aligned_to_32_bytes():
    assert fault_of(run, "ld.global.v4.b64 {%d1, %d2, %d3, %d4}, [%data + 16];").kind == "misaligned"


@pytest.mark.parametrize("size", [0, 8, 24])
def test_st_bulk_clears(size):
    found = run(f"{TILE} {FILL} st.bulk.weak.shared::cta [tile + 8], {size}, 0; {SHOW}", sanitize=True)
    assert found.tolist() == [0 if 8 <= at < 8 + size else at + 1 for at in range(32)]


@given(st.integers(0, 0xFFFF))
def test_cp_mask_picks_the_same_bytes_of_every_16(mask):
    body = f"""{TILE} {FILL} ld.u16 %h1, [%data + 32]; cp.async.bulk.global.shared::cta.bulk_group.cp_mask
        [%out], [tile], 32, %h1; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    found = run(body, data=np.r_[DATA[:32], np.array([mask], np.uint16).view(np.uint8)], sanitize=True)
    assert found.tolist() == [(at + 1) * ((mask >> (at % 16)) & 1) for at in range(32)]


def test_ignore_oob_reads_no_ignored_byte_and_spoils_its_place():
    body = f"""{TILE} {FILL} mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 32;
        cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.ignore_oob [tile], [%data + 32], 32, 3, 5, [bar];
        {wait()} {SHOW}"""
    expected = np.full(8, UNWRITTEN, np.uint32).view(np.uint8)
    expected[3:27] = DATA[35:59]
    assert run(body, data=DATA[:59].copy()).tolist() == expected.tolist()
    assert fault_of(run, body, data=DATA[:58].copy()).kind == "out-of-bounds"
