"""TMA beyond plain tiles. An H200 gave the same for im2col and element strides, and refused the same."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.isa.test_mbarrier import wait
from tests.isa.test_tensor_copy import TILE, TO_GLOBAL, TO_SHARED, copy
from tests.kernels import fault_of, kernel

IMAGE = np.random.default_rng(1).integers(0, 256, TILE, np.uint8)


@functools.cache
def _mover(modifiers, length, offsets, target):
    def numbers(type, first, count):
        names = [f"%{'r' if type == 'u32' else 'h'}{first + index}" for index in range(count)]
        loads = (f"ld.{type} {name}, [%numbers + {4 * (first + index)}];" for index, name in enumerate(names))
        return "".join(loads), f"{{{', '.join(names)}}}"

    (loads, corner), (more, shifts) = numbers("u32", 1, length), numbers("u16", 1 + length, offsets)
    if "scatter" in modifiers or "no_offs" in modifiers:
        move = f"cp.async.bulk.tensor.{modifiers}.{TO_GLOBAL} [%map, {corner}], [tile];"
    else:
        move = f"""ld.u32 %r0, [%numbers]; mbarrier.arrive.expect_tx.shared.b64 _, [bar], %r0;
            cp.async.bulk.tensor.{modifiers}.{TO_SHARED} [tile], [%map, {corner}], [bar]{f", {shifts}" * bool(offsets)};
            {wait(1, label="landed")}"""
    body = f""".shared .align 1024 .b8 tile[{TILE}]; .shared .align 8 .b64 bar; {loads} {more}
        mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [bar], {TILE};
        cp.async.bulk.{TO_SHARED} [tile], [%image], {TILE}, [bar]; {wait()} {move}
        cp.async.bulk.{TO_GLOBAL} [%image], [tile], {TILE}; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    return kernel(body, "map image numbers", target=target)


def move(modifiers, map, corner, size=0, offsets=(), target="sm_100a", **options):
    """What shared memory, which starts as IMAGE, holds after one copy. A load must report `size` bytes."""
    image, numbers = IMAGE.copy(), np.array([size, *corner, *offsets], np.int32)
    chip = "b200" if target == "sm_100a" else "h100"
    _mover(modifiers, len(corner), len(offsets), target)(1, 1, [[map], image, numbers], chip=chip, **options)
    return image


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.uint32).reshape(shape)


def rows_at(tensor, places):
    is_inside = [all(0 <= at < side for at, side in zip(place, tensor.shape, strict=False)) for place in places]
    return np.array(
        [
            tensor[place] if inside else 0 * tensor[(0,) * len(place)]
            for place, inside in zip(places, is_inside, strict=True)
        ]
    )


@st.composite
def convolutions(draw, reach):
    """A tensor, its map, and the filter's bases from a start on, in NumPy's order."""
    spatial = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(spatial)]

    sides, steps, lower, upper = each(3, 5), each(1, 3), each(-reach, 1), each(-1, reach)
    spans = [range(low, side + up, step) for side, step, low, up in zip(sides, steps, lower, upper, strict=True)]
    tensor, pixels = counting(2, *sides, 4), draw(st.integers(1, 40))
    skipped = draw(st.integers(0, np.prod([len(span) for span in spans]) - 1))
    bases = list(itertools.islice(itertools.product(range(50), *spans), skipped, skipped + pixels))
    options = {"im2col": (lower[::-1], upper[::-1]), "element_strides": [1, *steps[::-1], 1]}
    return tensor, ptxemu.TensorMap(tensor, box=[4, pixels], **options), bases


@given(convolutions(reach=2), st.data())
def test_im2col_loads_the_pixel_at_an_offset_from_each_base(case, data):
    tensor, map, bases = case
    offsets = [data.draw(st.integers(0, 2)) for _ in bases[0][1:]]
    expected = rows_at(tensor, [tuple(np.add(base, [0, *offsets])) for base in bases]).tobytes()
    found = move(f"{tensor.ndim}d.im2col", map, [0, *bases[0][::-1]], len(expected), offsets[::-1], "sm_90a")
    assert found.tobytes() == expected + IMAGE[len(expected) :].tobytes()


@given(convolutions(reach=0))
def test_im2col_stores_to_each_base(case):
    tensor, map, bases = case
    expected = tensor.copy()
    for base, row in zip(bases, IMAGE.view(np.uint32).reshape(-1, 4), strict=False):
        if base[0] < len(tensor):
            expected[base] = row
    move(f"{tensor.ndim}d.im2col_no_offs", map, [0, *bases[0][::-1]], target="sm_90a")
    np.testing.assert_array_equal(tensor, expected)


@pytest.mark.parametrize(
    ("mode", "corner", "offsets", "message"),
    [
        ("im2col", [0, -2, 0, 0], [0, 0], "within the corners, from -1 to 4, but it is -2"),
        ("im2col", [0, 0, 0, 0], [0, 256], "offset must be 0 to 255, not 256"),
        ("im2col_no_offs", [0, 0, 0, 0], [], "corners must stay inside the tensor"),
        ("tile", [0, 0, 0, 0], [], "the map is for im2col"),
    ],
)
def test_a_bad_im2col_copy_is_a_fault(mode, corner, offsets, message):
    map = ptxemu.TensorMap(counting(2, 5, 5, 4), box=[4, 8], im2col=([-1, 0], [0, 0]))
    assert message in fault_of(move, f"4d.{mode}", map, corner, 128, offsets).message


@given(st.integers(1, 8), st.integers(1, 8), st.integers(1, 20), st.integers(-5, 20))
def test_element_strides_skip_rows_but_not_columns(across, down, height, top):
    tensor = counting(16, 8)
    expected = rows_at(tensor, [(row,) for row in range(top, top + height, down)]).tobytes()
    map = ptxemu.TensorMap(tensor, box=[8, height], element_strides=[across, down])
    assert copy("load", map, [0, top], size=len(expected))[: len(expected)].tobytes() == expected


@given(st.lists(st.integers(-2, 12), min_size=4, max_size=4))
def test_gather4_takes_any_four_rows(rows):
    tensor = counting(10, 12)
    found = move("2d.tile::gather4", ptxemu.TensorMap(tensor, box=[8, 1]), [4, *rows], 128, sanitize=True)
    assert found[:128].tobytes() == rows_at(tensor[:, 4:], [(row,) for row in rows]).tobytes()


def test_scatter4_drops_a_row_outside_the_tensor():
    tensor, expected = np.zeros((2, 6, 16), np.uint8)
    expected[[5, 0, 2]] = IMAGE[:64].reshape(4, 16)[[0, 1, 3]]
    move("2d.tile::scatter4", ptxemu.TensorMap(tensor, box=[16, 1]), [0, 5, 0, 6, 2], sanitize=True)
    np.testing.assert_array_equal(tensor, expected)


@pytest.mark.parametrize(("element", "piece", "pitch"), [("b4x16", 8, 8), ("b4x16_p64", 8, 16), ("b6x16_p32", 12, 16)])
def test_sixteen_packed_elements_are_a_piece_and_only_their_bytes_are_reported(element, piece, pitch):
    tensor = np.random.default_rng(2).integers(0, 256, (3, 16, piece), np.uint8)
    map = ptxemu.TensorMap(tensor.ravel(), element=element, dims=[256, 3], box=[128, 2])
    found = move("2d", map, [128, 1], 16 * piece)[: 16 * pitch].reshape(2, 8, pitch)
    np.testing.assert_array_equal(found[..., :piece], tensor[1:, 8:])
    assert "need sm_100" in fault_of(move, "2d", map, [0, 0], target="sm_90a").message


@pytest.mark.parametrize("atom", [16, 32, 64])
def test_a_swizzle_moves_whole_atoms(atom):
    tensor, count = counting(8, 32), 128 // atom
    found = move("2d", ptxemu.TensorMap(tensor, box=[32, 8], swizzle=128, swizzle_atom=atom), [0, 0], 1024)
    row, column = np.indices((8, count))
    atoms = found[:1024].view(np.uint32).reshape(8, count, -1)
    np.testing.assert_array_equal(atoms[row, column ^ (row % count)].reshape(8, 32), tensor)


def test_with_cta_group_2_both_blocks_report_to_one_barrier():
    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    body = f""".shared .align 128 .b32 tile[4]; .shared .align 8 .b64 bar; mov.u32 %r1, %cluster_ctarank;
        mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; {meet}
        mov.u32 %r2, bar; mapa.shared::cluster.u32 %r2, %r2, 0;
        cp.async.bulk.tensor.2d.{TO_SHARED}.cta_group::2 [tile], [%map, {{0, %r1}}], [%r2];
        setp.ne.u32 %p1, %r1, 0; @%p1 bra on; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 32; {wait()}
        on: {meet} ld.shared.u32 %r3, [tile]; mad.wide.u32 %d1, %r1, 4, %out; st.u32 [%d1], %r3;"""
    arguments = [[ptxemu.TensorMap(counting(2, 4), box=[4, 1])], out := np.zeros(2, np.uint32)]
    kernel(body, "map out", target="sm_100a")(2, 1, arguments, cluster=2, chip="b200", sanitize=True)
    assert out.tolist() == [1, 5]
    alone = kernel(body.replace("group::2", "group::1"), "map out", target="sm_100a")
    assert "its mbarrier is in the block of rank 0" in fault_of(alone, 2, 1, arguments, cluster=2, chip="b200").message
