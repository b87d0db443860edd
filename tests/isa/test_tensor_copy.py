import contextlib
import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.isa.test_mbarrier import wait
from tests.kernels import kernel

TILE = 16384
TO_SHARED = "shared::cluster.global.mbarrier::complete_tx::bytes"
TO_GLOBAL = "global.shared::cta.bulk_group"


@functools.cache
def copier(rank, operation, edits=""):
    """Fills shared memory from `image`, makes one tensor copy, and writes shared memory back to `image`."""
    box = f"[%map, {{{', '.join(f'%r{10 + axis}' for axis in range(rank))}}}]"
    copy = {
        "load": f"""mbarrier.arrive.expect_tx.shared.b64 _, [bar], %r2;
            cp.async.bulk.tensor.{rank}d.{TO_SHARED} [%r1], {box}, [bar]; {wait(1, label="landed")}""",
        "store": f"cp.async.bulk.tensor.{rank}d.{TO_GLOBAL} {box}, [%r1];",
    }.get(operation, f"cp.reduce.async.bulk.tensor.{rank}d.{TO_GLOBAL}.{operation} {box}, [%r1];")
    corner = " ".join(f"ld.u32 %r{10 + axis}, [%numbers + {8 + 4 * axis}];" for axis in range(rank))
    body = f""".shared .align 1024 .b8 tile[{TILE}]; .shared .align 8 .b64 bar; {corner} {edits}
        ld.v2.u32 {{%r1, %r2}}, [%numbers]; mov.u32 %r0, tile; add.u32 %r1, %r1, %r0;
        mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], {TILE};
        cp.async.bulk.{TO_SHARED} [tile], [%image], {TILE}, [bar]; {wait()}
        {copy} cp.async.bulk.{TO_GLOBAL} [%image], [tile], {TILE};"""
    return kernel(body, "map image numbers")


def copy(operation, map, corner, *, size=0, offset=0, image=None, edits=""):
    image = np.zeros(TILE, np.uint8) if image is None else image.copy()
    map = map if isinstance(map, np.ndarray) else [map]
    copier(len(corner), operation, edits)(1, 1, [map, image, np.array([offset, size, *corner], np.int32)])
    return image


@st.composite
def copies(draw, lowest):
    """A padded tensor, a box, a swizzle, the box's corner and its offset in shared memory."""
    rank, size = draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 4, 8]))
    swizzle, grain = draw(st.sampled_from([0, 32, 64, 128])), 16 // size
    sides = st.integers(1, {1: 1, 2: 20, 3: 6}.get(rank, 3))
    box = [grain * draw(st.integers(1, (swizzle or 128) // 16)), *(draw(sides) for _ in range(rank - 1))]
    dims = [draw(st.integers(1, 10 * grain)), *(draw(sides) + 1 for _ in range(rank - 1))]
    corner = [grain * draw(st.integers(lowest, 3)), *(draw(st.integers(lowest, 2)) for _ in range(rank - 1))]
    storage = np.random.default_rng(1).integers(1, 256, (*dims[:0:-1], 176), np.uint8).view(f"u{size}")
    return storage, dims, box, swizzle, corner, 128 * draw(st.integers(0, 7))


def elements(box, size, swizzle, corner, offset):
    """Each element of a box: its index in the tensor, in NumPy's order, and in shared memory."""
    places = np.indices(box[::-1]).reshape(len(box), -1)
    rows = np.arange(places.shape[1]) // box[0]
    address = offset + rows * max(box[0] * size, swizzle) + places[-1] * size
    if swizzle:
        address ^= address // 128 % (swizzle // 16) * 16
    return places + np.array(corner[::-1])[:, None], address // size


def inside(index, dims):
    return ((index >= 0) & (index < np.array(dims[::-1])[:, None])).all(axis=0)


@given(copies(lowest=-2))
def test_a_load_is_the_box_swizzled_and_filled_with_zeros(case):
    storage, dims, box, swizzle, corner, offset = case
    index, where = elements(box, storage.itemsize, swizzle, corner, offset)
    before = np.full(TILE, 0xEE, np.uint8).view(storage.dtype)
    expected, valid = before.copy(), inside(index, dims)
    expected[where] = 0
    expected[where[valid]] = storage[tuple(index[:, valid])]
    map = ptxemu.TensorMap(storage[..., : dims[0]], box=box, swizzle=swizzle)
    image = copy("load", map, corner, size=math.prod(box) * storage.itemsize, offset=offset, image=before)
    np.testing.assert_array_equal(image, expected)


@given(copies(lowest=0))
def test_a_store_is_clipped_to_whole_pieces_of_16_bytes(case):
    storage, dims, box, swizzle, corner, offset = case
    index, where = elements(box, storage.itemsize, swizzle, corner, offset)
    image = np.random.default_rng(2).integers(0, 256, TILE, np.uint8).view(storage.dtype)
    expected, valid = storage.copy(), inside(index, [dims[0] + -dims[0] % (16 // storage.itemsize), *dims[1:]])
    expected[tuple(index[:, valid])] = image[where[valid]]
    copy("store", ptxemu.TensorMap(storage, dims=dims, box=box, swizzle=swizzle), corner, offset=offset, image=image)
    np.testing.assert_array_equal(storage, expected)


@pytest.mark.parametrize("operation", ["store", "add"])
def test_a_ragged_end_stops_with_its_array_but_may_not_spill_into_a_larger_one(operation):
    ones, buffer = np.ones(TILE // 4, np.uint32), bytearray(32)
    copy(operation, ptxemu.TensorMap(np.frombuffer(buffer, np.uint32, 5), box=[8]), [0], image=ones)
    assert np.frombuffer(buffer, np.uint32).tolist() == [1] * 5 + [0] * 3
    copy(operation, ptxemu.TensorMap(ptxemu.empty(5, np.uint32), box=[8]), [0], image=ones)
    with pytest.raises(ptxemu.KernelFault, match="a GPU writes the 12 after `map"):
        copy(operation, ptxemu.TensorMap(np.zeros(8, np.uint32)[:5], box=[8]), [0], image=ones)


def test_nan_fill():
    image = copy("load", ptxemu.TensorMap(np.ones(3, np.float32), box=[8], nan_fill=True), [0], size=32)
    assert image.view(np.uint32)[:8].tolist() == [0x3F800000] * 3 + [0x7FF77FF7] * 5


def test_a_tf32_map_rounds_what_it_loads_to_nearest_even():
    bits = np.array([0x3F801000, 0x3F803000, 0x00001001, 0x7F7FF000, 0xFF800482], np.uint32)
    image = copy("load", ptxemu.TensorMap(bits, element="tf32", box=[8]), [0], size=32)
    assert image.view(np.uint32)[:6].tolist() == [0x3F800000, 0x3F804000, 0x2000, 0x7F800000, 0x7FFFE000, 0]


@pytest.mark.parametrize(("element", "total"), [("u32", 8), ("f32", 8), ("tf32", 8), ("f32.ftz", 0), ("tf32.ftz", 0)])
def test_a_reduction_takes_its_type_from_the_map(element, total):
    bits = np.full(4, 3, np.uint32)
    copy("add", ptxemu.TensorMap(bits, element=element, box=[4]), [0], image=np.full(TILE // 4, 5, np.uint32))
    assert bits.tolist() == [total] * 4


def replace(field, *operands):
    bits = 64 if field in ("global_address", "global_stride") else 32
    return f"tensormap.replace.tile.{field}.global.b1024.b{bits} [%map], {', '.join(map(str, operands))};"


def test_a_map_built_from_zeros_and_published_by_a_warp():
    fields = [("global_address", "%tensor"), ("rank", 1), ("elemtype", 2), ("global_stride", 0, 32)]
    fields += [(field, axis, 8) for field in ("global_dim", "box_dim") for axis in (0, 1)] + [("element_stride", 1, 3)]
    edits = " ".join(replace(*field) for field in fields).replace("global.", "shared::cta.").replace("%map", "draft")
    body = f""".shared .align 128 .b8 draft[128]; mov.u32 %r0, draft; mad.lo.u32 %r0, %t, 4, %r0;
        st.shared.u32 [%r0], 0; bar.warp.sync -1; {edits}
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%map], [draft], 128;
        fence.proxy.tensormap::generic.acquire.gpu [%map], 128;
        setp.ne.u32 %p0, %t, 0; @%p0 ret; .shared .align 128 .b32 tile[24]; st.shared.u32 [tile + 32], 7;
        cp.reduce.async.bulk.tensor.2d.{TO_GLOBAL}.add [%map, {{0, 1}}], [tile];"""
    tensor = np.zeros((8, 8), np.uint32)
    kernel(body, "map tensor")(1, 32, [np.zeros(128, np.uint8), tensor])
    assert np.argwhere(tensor == 7).tolist() == [[4, 0]]


@pytest.mark.parametrize(
    ("operation", "corner", "options", "kind", "message"),
    [
        ("load", [1, 0], {}, "invalid-operand", "multiple of 16 bytes into its row"),
        ("store", [0, -1], {}, "invalid-operand", "negative coordinate"),
        ("load", [0], {}, "invalid-operand", "2-dimensional"),
        ("min", [0, 0], {}, "invalid-operand", "needs elements of type"),
        ("load", [0, 0], {"offset": 64}, "misaligned", "multiple of 128"),
        ("store", [0, 0], {"offset": TILE}, "out-of-bounds", "shared"),
        ("load", [0, 6], {"edits": replace("global_dim", 1, 9)}, "out-of-bounds", "16 bytes past its end"),
        ("store", [0, 0], {"edits": replace("global_stride", 0, 1 << 39)}, "out-of-bounds", "tensor store"),
        ("load", [0, 0], {"edits": replace("global_address", 0)}, "out-of-bounds", "null pointer"),
        ("load", [0, 0], {"edits": replace("box_dim", 1, 257)}, "invalid-operand", "1 to 256, not 257"),
        ("load", [0, 0], {"edits": "st.u32 [%map + 120], -1;"}, "invalid-operand", "not a tensor map"),
    ],
)
def test_a_bad_copy_is_a_fault(operation, corner, options, kind, message):
    with pytest.raises(ptxemu.KernelFault, match=message) as caught:
        copy(operation, ptxemu.TensorMap(np.zeros((8, 8), np.float32), box=[4, 4]), corner, **options)
    assert caught.value.kind == kind


@given(st.integers(0, 31), st.integers(0, 300) | st.integers(0, 2**32 - 1), st.integers(0, 9))
def test_a_damaged_map_cannot_reach_outside_its_array(word, value, row):
    storage = np.zeros((24, 8), np.uint32)
    damage = "ld.u32 %r3, [%image]; ld.u32 %r4, [%image + 4]; mad.wide.u32 %d1, %r3, 4, %map; st.u32 [%d1], %r4;"
    image = np.array([word, value] + [1] * (TILE // 4 - 2), np.uint32)
    with contextlib.suppress(ptxemu.KernelFault, ptxemu.UnsupportedError):
        copy("store", ptxemu.TensorMap(storage[8:16], box=[8, 4]), [0, row], image=image, edits=damage)
    assert not storage[:8].any()
    assert not storage[16:].any()


def test_what_is_not_modelled_is_refused_by_name():
    im2col = f"cp.async.bulk.tensor.3d.im2col::w.{TO_SHARED} [%r1], [%out, {{0, 0, 0}}], [%r2], {{0, 0}};"
    with pytest.raises(ptxemu.UnsupportedError, match="im2col::w"):
        kernel(im2col, target="sm_100a")(1, 1, [None])
    with pytest.raises(ptxemu.UnsupportedError, match="interleaved"):
        copy("load", ptxemu.TensorMap(np.zeros(4, np.uint32), box=[4]), [0], edits=replace("interleave_layout", 1))
