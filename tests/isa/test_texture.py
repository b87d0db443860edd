"""Texture reads, against NumPy where the arithmetic is exact, and against an H100 where it is not."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.kernels import kernel
from tools.textures import cases
from tools.textures.cases import ADDRESS_MODES, REQUEST, kernel_text

THREADS = 64
MARGIN = 80
BORDER = 7
PADDING = {"clamp": {"mode": "edge"}, "wrap": {"mode": "wrap"}, "mirror": {"mode": "symmetric"}}
PADDING["border"] = {"constant_values": BORDER}
DIGESTS = Path(cases.__file__).with_name("h100.txt").read_text().splitlines()[1:]

generators = st.integers(0, 2**32).map(np.random.default_rng)
modes = st.lists(st.sampled_from(ADDRESS_MODES), min_size=3, max_size=3)


@functools.cache
def reader(text):
    return ptxemu.assemble(text).kernel()


def read(instruction, texture, at, *, layer=0, level=0, offset=None):
    """`at` and `offset` have a row for each thread, x first."""
    numbers = "f4" if instruction.endswith("f32") else "i4"
    at = np.array(at, numbers)
    requests, results = np.zeros(len(at), REQUEST), np.zeros((len(at), 4), "u4")
    requests["at"][:, : at.shape[1]] = at.view("u4")
    requests["layer"], requests["level"] = layer, np.array(level, numbers).view("u4")
    if offset is not None:
        requests["offset"][:, : at.shape[1]] = offset
    reader(kernel_text(instruction, offset is not None))(1, len(at), [texture, requests, results])
    return results.view({"u32": "u4", "s32": "i4", "f32": "f4"}.get(instruction.split(".")[-2], "f2"))


def look_up(texels, index, address):
    """The texels at whole coordinates, which may lie beyond the edges."""
    for axis, mode in enumerate(address):
        widths = [(0, 0)] * texels.ndim
        widths[len(address) - 1 - axis] = (MARGIN, MARGIN)
        texels = np.pad(texels, widths, **PADDING[mode])
    return texels[tuple(index.T[::-1] + MARGIN)]


def interpolate(texels, at, address):
    first = np.floor(at - 0.5).astype(int)
    fraction, total = at - 0.5 - first, 0
    for corner in itertools.product((0, 1), repeat=len(address)):
        weight = np.where(corner, fraction, 1 - fraction).prod(axis=1)
        total += weight * look_up(texels, first + corner, address)
    return total


def quarters(rng, sizes):
    """On a grid of quarter texels, even the weights of three dimensions are whole 256ths."""
    return rng.integers(-8 * np.array(sizes), 12 * np.array(sizes), (THREADS, len(sizes))) / 4


@given(generators, st.integers(1, 3), modes, st.sampled_from(["u1", "i1", "u2", "i2", "i4"]))
def test_point_reads_take_the_texel_under_the_coordinates(rng, dimensions, address, dtype):
    sizes, address = 2 ** rng.integers(0, 3, dimensions), address[:dimensions]
    texels = rng.integers(-(2**31), 2**31, (*sizes[::-1], 2)).astype(dtype)
    texture = ptxemu.Texture(texels, channels=2, address=address, normalized=True, border=[BORDER] * 4)
    at, offset = quarters(rng, sizes), rng.integers(-8, 8, (THREADS, dimensions))
    results = read(f"tex.{dimensions}d.v4.s32.f32", texture, at / sizes, offset=offset)
    np.testing.assert_array_equal(results[:, :2], look_up(texels, np.floor(at).astype(int) + offset, address))
    assert not results[:, 2:].any()


@given(generators, st.integers(1, 2), modes, st.booleans())
def test_linear_reads_interpolate(rng, dimensions, address, normalized):
    sizes = 2 ** rng.integers(0, 4, dimensions) if normalized else rng.integers(1, 9, dimensions)
    texels = rng.integers(-1000, 1000, sizes[::-1]).astype("f4")
    options = {"address": address[:dimensions], "normalized": normalized, "border": [BORDER] * 4}
    at = quarters(rng, sizes)
    texture = ptxemu.Texture(texels, filter="linear", **options)
    results = read(f"tex.{dimensions}d.v4.f32.f32", texture, at / sizes if normalized else at)
    effective = [mode if normalized or mode == "border" else "clamp" for mode in address[:dimensions]]
    np.testing.assert_array_equal(results[:, 0], interpolate(texels, at, effective))


@given(generators, st.sampled_from(["u1", "i1", "u2", "i2"]))
def test_filtered_integers_are_near_the_exact_blend(rng, dtype):
    largest = np.iinfo(dtype).max
    texels = rng.integers(-largest * (dtype[0] == "i"), largest, (3, 4, 5), endpoint=True).astype(dtype)
    at = rng.integers(0, 20, (THREADS, 3)) / 4
    results = read("tex.3d.v4.f32.f32", ptxemu.Texture(texels, filter="linear", read="normalized"), at)
    np.testing.assert_allclose(results[:, 0], interpolate(texels / largest, at, ["clamp"] * 3), atol=2**-14, rtol=0)


@given(generators)
def test_levels_blend_within_one_layer(rng):
    levels = [rng.integers(-99, 99, (3, 16 >> level)).astype("f4") for level in range(4)]
    texture = ptxemu.Texture(levels, layered=True, normalized=True, mip_filter="linear")
    u, layer, lod = rng.integers(0, 64, THREADS) / 64, rng.integers(0, 5, THREADS), rng.integers(-8, 40, THREADS) / 8
    columns = np.array([level[layer.clip(0, 2), (u * level.shape[1]).astype(int)] for level in levels]).T
    results = read("tex.level.a1d.v4.f32.f32", texture, u[:, None], layer=layer, level=lod)
    np.testing.assert_array_equal(results[:, 0], [np.interp(x, range(4), y) for x, y in zip(lod, columns, strict=True)])


@given(generators, modes)
def test_tld4_goes_round_the_footprint(rng, address):
    texels = rng.integers(0, 256, (4, 8, 4)).astype("u1")
    texture = ptxemu.Texture(texels, channels=4, address=address[:2], normalized=True, border=[BORDER] * 4)
    at, offset = quarters(rng, (8, 4)), rng.integers(-32, 32, (THREADS, 2))
    first = np.floor(at - 0.5).astype(int) + offset
    corners = [look_up(texels[..., 2], first + step, address[:2]) for step in ((0, 1), (1, 1), (1, 0), (0, 0))]
    np.testing.assert_array_equal(read("tld4.b.2d.v4.u32.f32", texture, at / (8, 4), offset=offset).T, corners)


@given(st.lists(st.integers(-3, 12) | st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=THREADS))
def test_plain_memory_reads_zero_beyond_its_ends(indices):
    surroundings = np.arange(1, 31, dtype="i4")
    results = read("tex.1d.v4.s32.s32", ptxemu.Texture(surroundings[10:20]), np.array(indices)[:, None])
    assert results[:, 0].tolist() == [11 + index if 0 <= index < 10 else 0 for index in indices]


@given(generators, modes, st.booleans())
def test_no_request_reads_beyond_the_texels(rng, address, normalized):
    surroundings = np.full(4000, np.nan, "f4")
    levels = [surroundings[1000:1105].reshape(3, 5, 7), surroundings[2000:2006].reshape(1, 2, 3)][: 1 + normalized]
    for level in levels:
        level[:] = 1
    options = {"address": address, "normalized": normalized, "border": [1] * 4}
    texture = ptxemu.Texture(levels, filter="linear", mip_filter="linear", **options)
    *at, lod = rng.integers(0, 2**32, (4, THREADS)).astype("u4").view("f4")
    offset = rng.integers(-(2**31), 2**31, (THREADS, 3))
    assert (read("tex.level.3d.v4.f32.f32", texture, np.transpose(at), level=lod, offset=offset)[:, 0] == 1).all()


@pytest.mark.parametrize("result", ["v4.f16", "v2.f16x2"])
def test_half_results_round_to_nearest_even(result):
    texels = np.array([[1 + 2**-11, 1 + 3 * 2**-11, -65519, 1e-7]], "f4")
    results = read(f"tex.1d.{result}.f32", ptxemu.Texture(texels, channels=4), [[0.5]])
    np.testing.assert_array_equal(results[:, :4], texels.astype("f2"))


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_textures_read_as_on_an_h100(first):
    # Seed 1120 is the one that shows where a normalised coordinate saturates.
    for seed, digest in map(str.split, DIGESTS[first : first + 50] + DIGESTS[1120:1121]):
        case = cases.generate(int(seed))
        results = case.results()
        reader(case.text)(1, len(results), [ptxemu.Texture(case.levels, **case.options), case.requests, results])
        assert cases.digest(results) == digest, (seed, case.instruction, case.options)


def test_each_lane_may_use_its_own_texture():
    body = """
        rem.u32 %r1, %t, 3; mad.wide.u32 %d1, %r1, 8, %table; ld.global.u64 %d1, [%d1];
        tex.1d.v4.f32.f32 {%f1, _, _, _}|%p1, [%d1, {0.5}];
        mad.wide.u32 %d2, %t, 4, %out; @%p1 st.global.f32 [%d2], %f1;"""
    table = [
        ptxemu.Texture(np.array([2.5], "f4"), filter="linear"),
        ptxemu.Texture(np.array([255], "u1"), read="normalized"),
        ptxemu.Texture(np.array([-3], "f2")),
    ]
    kernel(body, "table out")(1, 33, [table, out := np.zeros(33, "f4")])
    assert out.tolist() == [2.5, 1, -3] * 11


@pytest.mark.parametrize(
    ("shapes", "layered", "level", "expected"),
    [
        ([(9,)], False, 0, [9, 1, 0]),
        ([(3, 9), (3, 4)], True, 1, [4, 3, 0]),
        ([(3, 5, 9), (3, 2, 4)], True, 1, [4, 2, 3]),
        ([(3, 5, 9), (1, 2, 4)], False, 1, [4, 2, 1]),
        ([(3, 5, 9), (1, 2, 4)], False, 2, [0, 0, 0]),
    ],
)
def test_txq(shapes, layered, level, expected):
    body = "".join(
        f"txq.level.{axis}.b32 %r1, [%image], {level}; st.global.b32 [%out+{4 * index}], %r1;"
        for index, axis in enumerate(["width", "height", "depth"])
    )
    texture = ptxemu.Texture([np.zeros(shape, "u1") for shape in shapes], layered=layered)
    kernel(body, "image out")(1, 1, [texture, out := np.zeros(3, "u4")])
    assert out.tolist() == expected


SQUARE = np.zeros((2, 2), "u1")


@pytest.mark.parametrize(
    ("argument", "change", "words"),
    [
        (0, 0, "0x0 is not the handle of a texture"),
        (SQUARE, 0, "is not the handle of a texture"),
        (ptxemu.Texture(SQUARE), 1, "is not the handle of a texture"),
        (ptxemu.Texture(SQUARE), -1, "is not the handle of a texture"),
        (ptxemu.Texture(SQUARE), 1 << 32, "is not the handle of a texture"),
        (ptxemu.Surface(SQUARE), 0, "it is a surface's"),
        (ptxemu.Texture(SQUARE, layered=True), 0, "needs a 2-D texture, but the handle is of a layered 1-D texture"),
    ],
)
def test_a_wrong_handle_is_a_fault(argument, change, words, new_device):
    body = f"add.s64 %d1, %image, {change};\ntex.2d.v4.u32.s32 {{%r0, %r1, %r2, %r3}}, [%d1, {{%t, %t}}];"
    with pytest.raises(ptxemu.KernelFault, match=words) as caught:
        kernel(body, "image")(1, 2, [argument])
    assert (caught.value.kind, caught.value.line) == ("invalid-handle", 2)


def test_a_handle_is_no_address():
    with pytest.raises(ptxemu.KernelFault, match="in no allocation"):
        kernel("st.u32 [%image], %t;", "image")(1, 1, [ptxemu.Texture(SQUARE)])


def test_a_handle_does_not_outlive_its_texture():
    keep = kernel("txq.width.b32 %r1, [%image]; st.global.u64 [%out], %image;", "image out")
    keep(1, 1, [ptxemu.Texture(SQUARE), handle := np.zeros(1, "u8")])
    with pytest.raises(ptxemu.KernelFault, match="is not the handle"):
        keep(1, 1, [int(handle[0]), handle])


@pytest.mark.parametrize(
    ("instruction", "texels", "words"),
    [
        ("tex.1d.v4.f16.f32", np.zeros(4, "u1"), "cannot be read as f16"),
        ("tex.1d.v4.f32.f32", np.zeros(2**17 + 1, "f2"), "only with integer coordinates"),
    ],
)
def test_reads_that_have_no_meaning_are_faults(instruction, texels, words):
    with pytest.raises(ptxemu.KernelFault, match=words):
        read(instruction, ptxemu.Texture(texels), [[0]])


@pytest.mark.parametrize(
    ("sizes", "axis", "coordinate", "in_256ths"),
    [
        ((8192,), 0, 0.13387664, 2103),
        ((8193,), 0, 0.13387664, 2138),
        ((65536,), 0, 0.7247156, 1652),
        ((65537,), 0, 0.7247156, 1840),
        ((8193, 501, 3), 1, 0.3217591, 8372),
        ((8193, 3, 501), 2, 0.3217591, 8371),
        ((4, 4, 2300), 2, 0.13387664, 13162),
        ((4, 4, 2301), 2, 0.35089812, 9963),
        ((501, 1, 2301), 0, 0.3217591, 8372),
        ((4, 4, 16383), 2, 0.7247156, 8323),
        ((4, 4, 16385), 2, 0.789652, 2547),
    ],
)
def test_a_large_texture_keeps_more_bits_of_its_coordinates(sizes, axis, coordinate, in_256ths):
    """An H200's results, each of which would differ with the precision on the other side of the nearest threshold."""
    ramp = np.indices(sizes[::-1], sparse=True)[-1 - axis] % 64
    address = ["wrap" if each == axis else "clamp" for each in range(len(sizes))]
    texture = ptxemu.Texture(
        np.zeros(sizes[::-1], "f4") + ramp.astype("f4"), normalized=True, filter="linear", address=address
    )
    at = np.eye(len(sizes))[axis] * coordinate
    assert read(f"tex.{len(sizes)}d.v4.f32.f32", texture, [at])[0, 0] * 256 == in_256ths


FOUR = "{%f0, %f1, %f2, %f3}"


@pytest.mark.parametrize(
    ("statement", "feature"),
    [
        (f"tex.cube.v4.f32.f32 {FOUR}, [%d1, {FOUR}]", "cubemap"),
        (f"tld4.r.acube.v4.f32.f32 {FOUR}, [%d1, {{%t, %f0, %f0, %f0}}]", "cubemap"),
        (f"tex.2dms.v4.f32.s32 {FOUR}, [%d1, {{%t, %t, %t, %t}}]", "multisample"),
        (f"tex.grad.1d.v4.f32.f32 {FOUR}, [%d1, {{%f0}}], {{%f0}}, {{%f0}}", "gradients"),
        (f"tex.1d.v4.f32.f32 {FOUR}, [%d1, {{%f0}}], %f0", "depth comparison"),
        (f"tld4.r.2d.v4.f32.f32 {FOUR}, [%d1, {{%f0, %f0}}], {{1, 1}}, %f0", "depth comparison"),
        ("txq.filter_mode.b32 %t, [%d1]", "txq.filter_mode"),
        ("txq.width.b32 %t, [old]", "references"),
    ],
)
def test_other_forms_are_refused_by_name(statement, feature):
    with pytest.raises(ptxemu.UnsupportedError, match=feature):
        kernel(f"{statement};", "", before=".global .texref old;")(1, 1)


def test_too_few_coordinates_do_not_assemble():
    with pytest.raises(ptxemu.AssemblyError, match="coordinates are a list of 4, not 2"):
        kernel(f"tex.3d.v4.f32.f32 {FOUR}, [%d1, {{%f0, %f0}}];")
