import pickle

import numpy as np
import pytest

import ptxemu
from ptxemu.base import limits
from tests.kernels import UNWRITTEN, fault_of, kernel, kernel_text, per_thread

pytestmark = pytest.mark.usefixtures("new_device")
HEAP = ".extern .func (.param .b64 p) malloc(.param .b64 n); .extern .func free(.param .b64 p); .global .u64 kept;"

# The first launch allocates a counter. Each adds one to it, and reports it through the last entry of a table.
COUNTER = """
    ld.global.u64 %d0, [kept]; setp.eq.u64 %p0, %d0, 0;
    @%p0 call (%d0), malloc, (4); @%p0 st.u32 [%d0], 0;
    st.global.u64 [kept], %d0;
    ld.u32 %r0, [%d0]; add.u32 %r0, %r0, 1; st.u32 [%d0], %r0;
    mad.lo.u64 %d1, %last, 8, %table; ld.u64 %d1, [%d1]; st.u32 [%d1], %r0;
"""


def count(module, arrays=1):
    table = [np.zeros(1, np.uint32) for _ in range(arrays)]
    module.kernel()(1, 1, [table, arrays - 1])
    assert not any(array[0] for array in table[:-1])
    return table[-1][0]


def test_each_thread_gets_its_own_block():
    body = "call (%d0), malloc, (4); st.u32 [%d0], %t; bar.sync 0; ld.u32 %r0, [%d0]; call free, (%d0); call free, (0);"
    assert per_thread(body, 100, before=HEAP) == list(range(100))


@pytest.mark.parametrize("arrays", [(1, 1, 1100), (1100, 1, 1200)])
def test_the_heap_outlasts_a_launch_and_stays_clear_of_arguments(arrays):
    module = ptxemu.assemble(kernel_text(COUNTER, "table last", before=HEAP))
    assert [count(module, number) for number in arrays] == [1, 2, 3]


def test_a_pickled_module_has_a_heap_of_its_own():
    module = ptxemu.assemble(kernel_text(COUNTER, "table last", before=HEAP))
    count(module)
    copy = pickle.loads(pickle.dumps(module))
    assert [count(copy), count(copy), count(module)] == [2, 3, 2]


def test_a_full_heap_gives_null_until_something_is_freed():
    out, size = np.ones(4, np.uint64), limits.HEAP_BYTES * 2 // 3
    kernel(
        f"""call (%d0), malloc, ({size}); call (%d1), malloc, ({size}); call (%d2), malloc, (-1);
        call free, (%d0); call (%d3), malloc, ({size});
        st.v2.u64 [%out], {{%d0, %d1}}; st.v2.u64 [%out+16], {{%d2, %d3}};""",
        before=HEAP,
    )(1, 1, [out])
    assert (out != 0).tolist() == [True, False, False, True]


def test_recycled_memory_is_unwritten_and_has_a_new_address():
    out = np.zeros((20, 2), np.uint64)
    kernel(
        """again: call (%d0), malloc, (8); ld.u64 %d1, [%d0]; st.u64 [%d0], 5; call free, (%d0);
        st.v2.u64 [%out], {%d0, %d1}; add.u64 %out, %out, 16;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 20; @%p0 bra again;""",
        before=HEAP,
        zeroed="%r0",
    )(1, 1, [out])
    assert len(set(out[:, 0])) == 20 and (out[:, 1].copy().view(np.uint32) == UNWRITTEN).all()


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ("st.u32 [%d0+12], 1;", "out-of-bounds", "block from `malloc` on line 1 (12 bytes), reaching 4 bytes past"),
        ("call free, (%d0); ld.u32 %r0, [%d0+4];", "out-of-bounds", "on line 1, which was freed on line 2"),
        ("call free, (%d0); call free, (%d0);", "invalid-free", "already free"),
        ("add.u64 %d0, %d0, 4; call free, (%d0);", "invalid-free", "offset 4 of the block"),
        ("call free, (%out);", "invalid-free", "offset 0 of `out`"),
        ("call free, (-1);", "invalid-free", "in no allocation"),
    ],
)
def test_mistakes(mistake, kind, words):
    fault = fault_of(kernel(f"call (%d0), malloc, (12);\n{mistake}", before=HEAP), 1, 1, [np.zeros(1)])
    assert (fault.kind, fault.line) == (kind, 2)
    assert words in str(fault)


def test_a_pending_copy_may_outlive_its_source():
    body = """.shared .u32 s; call (%d0), malloc, (4000000); st.u32 [%d0], 7;
        cp.async.ca.shared.global [s], [%d0], 4; call free, (%d0); cp.async.wait_all; ld.shared.u32 %r0, [s];"""
    assert per_thread(body, 1, before=HEAP) == [7]
