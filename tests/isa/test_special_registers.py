import pytest

from tests.kernels import per_thread


@pytest.mark.parametrize(
    ("static", "dynamic", "total", "aggregate"), [(4, 0, 128, 1028), (4, 1, 128, 1029), (129, 200, 384, 1353)]
)
def test_the_sizes_of_shared_memory_are_an_h100s(static, dynamic, total, aggregate):
    body = "st.shared.u8 [s], 0; mov.u32 %r0, %total_smem_size; "
    body += "setp.eq.u32 %p0, %t, 1; @%p0 mov.u32 %r0, %aggr_smem_size;"
    assert per_thread(body, 2, before=f".shared .u8 s[{static}];", shared_mem=dynamic) == [total, aggregate]
