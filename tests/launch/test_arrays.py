import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel

STORE = "add.u64 %d0, %array, %offset; st.global.u32 [%d0], 7;"


def store(array, offset=0):
    kernel(STORE, "array offset")(1, 1, [array, offset])


def addresses(*arrays):
    out = np.zeros(2, np.uint64)
    kernel("st.global.v2.u64 [%out], {%a, %b};", "a b out")(1, 1, [*arrays, out])
    return out.tolist()


class Tensor:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_addresses_are_aligned_far_apart_and_do_not_depend_on_the_host():
    host = np.zeros(100, np.uint8)
    first, second = addresses(host[1:50], host[50:])
    assert first >= 2**32 and first % 256 == second % 256 == 0 and abs(first - second) >= 2**32
    other = np.zeros(100, np.uint8)
    assert np.diff(addresses(other[50:], other[1:50])) == second - first


def test_arrays_that_overlap_are_one_allocation():
    host = np.zeros(16, np.uint32)
    late, early = addresses(host[5:], host[:6])
    assert (late - early, early % 256) == (20, 0)
    assert len(set(addresses(host, host))) == 1


def test_a_read_only_array_can_be_read_but_not_written():
    frozen, out = np.frombuffer(b"abcd", np.uint32), np.zeros(1, np.uint32)
    kernel("ld.u32 %r0, [%a]; st.u32 [%out], %r0;", "a out")(1, 1, [frozen, out])
    fault = fault_of(store, frozen)
    assert (fault.kind, out.tobytes(), frozen.tobytes()) == ("out-of-bounds", b"abcd", b"abcd")
    assert "read-only" in str(fault)


def test_an_empty_array_has_an_address_and_no_bytes():
    assert "(0 bytes)" in str(fault_of(store, np.zeros(0)))


def test_a_pointer_reaches_what_its_view_spans_and_no_more():
    matrix = np.zeros((4, 4), np.uint32)
    column = ptxemu.Pointer(matrix[:, 1])
    store(column, 48)
    store(ptxemu.Pointer(matrix[::-1, 2]), -48)
    assert np.argwhere(matrix).tolist() == [[0, 2], [3, 1]]
    assert fault_of(store, column, 52).kind == fault_of(store, column, -4).kind == "out-of-bounds"
    with pytest.raises(ptxemu.LaunchError, match="takes an array"):
        ptxemu.Pointer([1, 2])


def test_a_dlpack_tensor_is_changed_in_place():
    host = np.zeros((2, 2), np.uint32)
    store(Tensor(host), 4)
    store(ptxemu.Pointer(Tensor(host.T[1])), 8)
    assert host.tolist() == [[0, 7], [0, 7]]


def test_a_tensor_that_cannot_be_shared_is_refused():
    class Elsewhere:
        def __dlpack__(self, **options):
            raise BufferError("it is on a GPU")

    with pytest.raises(ptxemu.LaunchError, match="it is on a GPU"):
        store(Elsewhere())
