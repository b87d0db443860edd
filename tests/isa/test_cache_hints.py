import numpy as np
import pytest

from tests.kernels import UNWRITTEN, fault_of, kernel, refusal_of


def test_hints_change_no_value_and_a_prefetch_may_miss():
    data = np.arange(32, dtype=np.uint32)
    kernel("""
        prefetch.global.L2 [%out+4096]; prefetchu.L1 [%out]; prefetch.L2::evict_last [%d9];
        applypriority.global.L2::evict_normal [%out], 128;
        createpolicy.fractional.L2::evict_last.L2::evict_first.b64 %d0, 0.5;
        createpolicy.range.L2::evict_first.b64 %d1, [%out], 64, 128;
        ld.global.L2::cache_hint.u32 %r0, [%out+20], %d0;
        st.global.L2::cache_hint.u32 [%out], %r0, %d1;
    """)(1, 1, [data])
    assert data.tolist() == [5, *range(1, 32)]


def test_a_discarded_line_must_be_aligned():
    fault = fault_of(kernel("discard.global.L2 [%out+64], 128;"), 1, 1, [np.zeros(256, np.uint8)])
    assert fault.kind == "misaligned" and "not a multiple of 128" in fault.message


def test_a_discarded_line_loses_what_it_held():
    data = np.zeros(96, np.uint32)
    kernel("discard.global.L2 [%out+128], 128;")(1, 1, [data])
    assert data.tolist() == [0] * 32 + [UNWRITTEN] * 32 + [0] * 32


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("discard.L2 [%out], 64;", "must be 128"),
        ("createpolicy.fractional.L2::evict_last.b64 %d0, 1.5;", "at most 1"),
        ("createpolicy.range.L2::evict_last.b64 %d0, [%out], 200, 100;", "larger than the whole"),
        ("prefetch.shared.L2 [%out];", "`.shared`"),
    ],
)
def test_refusals(code, reason):
    assert reason in refusal_of(code)
