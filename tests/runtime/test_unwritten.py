"""What was never written is not zero, and the sanitizer knows which parts of an `empty` array those are."""

import ml_dtypes
import numpy as np
import pytest

import ptxemu
from tests.kernels import UNWRITTEN, fault_of, kernel, per_thread

BARRIER = ".shared .align 8 .b64 bar; mbarrier.init.shared.b64 [bar], 1; fence.proxy.async;"
AWAIT = "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 32; w: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0;"
AWAIT += "@!%p0 bra w;"
TILE = ".shared .align 128 .b32 tile[8];"
COMPLETE = "mbarrier::complete_tx::bytes"


def is_unwritten(array, index):
    size = array.itemsize
    read = kernel(f"ld.global.b{8 * size} %d0, [%array + {index * size}]; st.global.u64 [%out], %d0;", "array out")
    try:
        read(1, 1, [array, np.zeros(1, np.uint64)], sanitize=True)
    except ptxemu.KernelFault as fault:
        assert fault.kind == "uninitialized"
        return True
    return False


def unwritten_part(array):
    return [index for index in range(array.size) if is_unwritten(array, index)]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_pattern_is_a_nan_in_every_float(dtype):
    array = ptxemu.empty((2, 3), dtype)
    assert (array.shape, array.dtype) == ((2, 3), dtype) and np.isnan(array).all()


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("", ""),
        (".shared .u32 s[3]; ld.shared.u32 %r0, [s + 8];", ""),
        (".local .u32 l[200]; ld.local.u32 %r0, [l + 796];", ""),
        ("alloca.u32 %r1, 1003; ld.local.u32 %r0, [%r1 + 996];", ""),
        ("call (%r0), f;", ".func (.reg .u32 r) f() { ret; }"),
        ("call (%r0), f, (1);", ".func (.reg .u32 r) f(.param .b8 b) { .local .u32 l; ld.local.u32 r, [l]; }"),
        ("call (%d0), malloc, (4); ld.u32 %r0, [%d0];", ".extern .func (.param .b64 p) malloc(.param .b64 n);"),
    ],
)
def test_registers_and_memory_start_as_the_pattern(body, before, new_device):
    assert per_thread(body, 33, before=before) == [UNWRITTEN] * 33


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.uint32, np.float64])
@pytest.mark.parametrize("sanitize", [False, True])
def test_the_host_and_kernels_write_an_empty_array(dtype, sanitize):
    array = ptxemu.empty(12, dtype)
    kernel(f"st.global.b{8 * array.itemsize} [%out], 0;")(1, 1, [array[6:]], sanitize=sanitize)
    array[:1] = array[11:] = 1
    assert unwritten_part(array) == [1, 2, 3, 4, 5, 7, 8, 9, 10]


def test_data_that_matches_a_byte_of_the_pattern_is_written():
    array = ptxemu.empty(4, np.uint8)
    array[:] = 0xF7, 0x7F, 0xF7, 0
    assert unwritten_part(array) == []


def test_a_sanitized_kernel_may_write_the_pattern_itself():
    array = ptxemu.empty(2, np.uint32)
    kernel(f"st.global.u32 [%out], {UNWRITTEN};")(1, 1, [array], sanitize=True)
    assert unwritten_part(array) == [1]


@pytest.mark.parametrize("body", ["st.global.u32 [%out], %r0;", "red.global.add.f32 [%out], 1.0;"])
def test_garbage_cannot_be_left_in_an_empty_array(body):
    assert fault_of(kernel(body), 1, 1, [ptxemu.empty(1, np.float32)], sanitize=True).kind == "uninitialized"


@pytest.mark.parametrize(
    "copy",
    [
        "cp.async.ca.shared.global [tile], [%a], 16; cp.async.ca.shared.global [tile + 16], [%a + 16], 16;"
        "cp.async.wait_all;",
        f"{BARRIER} cp.async.bulk.shared::cluster.global.{COMPLETE} [tile], [%a], 32, [bar]; {AWAIT}",
        f"{BARRIER} cp.async.bulk.tensor.1d.shared::cluster.global.{COMPLETE} [tile], [%map, {{0}}], [bar]; {AWAIT}",
    ],
)
def test_an_asynchronous_copy_carries_what_is_unwritten(copy):
    array = ptxemu.empty(8, np.uint32)
    array[:5] = 1
    arguments = [array, [ptxemu.TensorMap(array, box=[8])], np.zeros(1, np.uint32)]

    def use(index):
        body = f"{TILE} {copy}\nld.shared.u32 %r0, [tile + {4 * index}]; st.global.u32 [%out], %r0;"
        kernel(body, "a map out")(1, 1, arguments, sanitize=True)

    use(4)
    assert (fault := fault_of(use, 5)).kind == "uninitialized" and fault.other_line == 1


@pytest.mark.parametrize(
    "store",
    [
        "cp.async.bulk.global.shared::cta.bulk_group [%a], [tile], 16;",
        "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map, {0}], [tile];",
    ],
)
def test_an_asynchronous_store_writes_an_empty_array(store):
    array = ptxemu.empty(8, np.uint32)
    body = f"""{TILE} st.shared.v4.u32 [tile], {{{UNWRITTEN}, 2, 3, 4}}; fence.proxy.async;
        {store} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    kernel(body, "a map")(1, 1, [array, [ptxemu.TensorMap(array, box=[4])]], sanitize=True)
    assert unwritten_part(array) == [4, 5, 6, 7]


def test_the_heap_stays_unwritten_from_launch_to_launch(new_device):
    malloc, kept = ".extern .func (.param .b64 p) malloc(.param .b64 n);", np.zeros(2, np.uint64)
    kernel("call (%d0), malloc, (8); st.u32 [%d0], 1; st.u64 [%out], %d0;", before=malloc)(1, 1, [kept])

    def read(offset):
        body = f"ld.u64 %d0, [%out]; ld.u32 %r0, [%d0 + {offset}]; st.u32 [%out + 8], %r0;"
        kernel(body)(1, 1, [kept], sanitize=True)

    read(0)
    assert kept[1] == 1 and fault_of(read, 4).kind == "uninitialized"


def test_exploring_knows_what_is_unwritten():
    copy, array = kernel("ld.u32 %r0, [%out + 4]; st.u32 [%out], %r0;"), ptxemu.empty(2, np.uint32)
    assert fault_of(ptxemu.testing.explore, copy, 1, 1, [array], seeds=1, sanitize=True).kind == "uninitialized"


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "f4"), (3, object), ("a", "f4"), (3, "nonsense")])
def test_a_wrong_shape_or_type_is_refused(shape, dtype):
    with pytest.raises(ptxemu.LaunchError, match="cannot make an array"):
        ptxemu.empty(shape, dtype)
