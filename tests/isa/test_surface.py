import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.kernels import kernel

THREADS = 40
FORMS = {"b8": 1, "v2.b16": 4, "v2.b64": 16}

generators = st.integers(0, 2**32).map(np.random.default_rng)
forms, edges = st.sampled_from(list(FORMS)), st.sampled_from(["zero", "clamp"])


@functools.cache
def mover(opcode, form, edge):
    """Thread i moves row i of `data` from or to the place in row i of `places`."""
    values = {"b8": "{%h1}", "v2.b16": "{%h1, %h2}", "v2.b64": "{%d3, %d4}"}[form]
    place, name = "[%image, {%r0, %r1, %r2, %r3}]", f"{opcode}.b.3d.{form}.{edge}"
    load = f"{name} {values}, {place}; st.global.{form} [%d2], {values};"
    store = f"ld.global.{form} {values}, [%d2]; {name} {place}, {values};"
    return kernel(
        f"""mad.wide.u32 %d1, %t, 16, %places; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d1];
        mad.wide.u32 %d2, %t, {FORMS[form]}, %data;
        {load if opcode == "suld" else store}""",
        "image places data",
    )


def scene(rng, size, edge):
    """A surface of bytes, places in and around it, and the view of each place's bytes, or None."""
    texels = rng.integers(1, 256, (*rng.integers(1, 4, 2), rng.integers(1, 50))).astype("u1")
    counts = np.array([texels.shape[2] // size, texels.shape[1], texels.shape[0]])
    cells = rng.integers(-1, counts + 1, (THREADS, 3))
    cells[0] = rng.integers(-(2**27), 2**27, 3)
    places = np.column_stack([cells * (size, 1, 1), np.full(THREADS, 99)]).astype("i4")
    if edge == "clamp":
        cells = cells.clip(0, counts - 1)
    inside = ((cells >= 0) & (cells < counts)).all(axis=1)
    spans = [(z, y, slice(x * size, (x + 1) * size)) for x, y, z in cells]
    return texels, places, [span if fits else None for span, fits in zip(spans, inside, strict=True)]


@given(generators, forms, edges)
def test_suld(rng, form, edge):
    texels, places, spans = scene(rng, size := FORMS[form], edge)
    mover("suld", form, edge)(1, THREADS, [ptxemu.Surface(texels), places, data := np.ones((THREADS, size), "u1")])
    np.testing.assert_array_equal(data, [texels[span] if span else np.zeros(size) for span in spans])


@given(generators, forms, edges)
def test_sust(rng, form, edge):
    texels, places, spans = scene(rng, size := FORMS[form], edge)
    data, expected = rng.integers(0, 256, (THREADS, size)).astype("u1"), texels.copy()
    for span, row in zip(spans, data, strict=True):
        if span:
            expected[span] = row
    mover("sust", form, edge)(1, THREADS, [ptxemu.Surface(texels), places, data])
    np.testing.assert_array_equal(texels, expected)


@pytest.mark.parametrize("opcode", ["suld", "sust"])
@pytest.mark.parametrize(
    ("place", "kind", "words"),
    [
        ((12, 0, 0), "out-of-bounds", "x = 12, y = 0, z = 0, and the surface is 12 bytes wide, 2 high, 1 deep"),
        ((0, -1, 0), "out-of-bounds", "y = -1"),
        ((0, 0, 1), "out-of-bounds", "z = 1"),
        ((2, 0, 0), "misaligned", "x counts bytes"),
    ],
)
def test_bad_places_are_faults(opcode, place, kind, words):
    places, surface = np.array([(8, 1, 0, 0), (*place, 0)], "i4"), ptxemu.Surface(np.zeros((1, 2, 3), "f4"))
    with pytest.raises(ptxemu.KernelFault, match=words) as caught:
        mover(opcode, "v2.b16", "trap")(1, 2, [surface, places, np.zeros(2, "u4")])
    assert (caught.value.kind, list(caught.value.lanes)) == (kind, [1])


def test_a_read_only_array_is_not_written():
    texels = np.frombuffer(bytes(4), "u1").reshape(1, 1, 4)
    with pytest.raises(ptxemu.KernelFault, match="read-only"):
        mover("sust", "b8", "zero")(1, 1, [ptxemu.Surface(texels), np.zeros(4, "i4"), np.ones(1, "u1")])
    assert not texels.any()


def test_a_texture_is_not_a_surface():
    with pytest.raises(ptxemu.KernelFault, match="it is a texture's"):
        mover("sust", "b8", "zero")(1, 1, [ptxemu.Texture(np.zeros((1, 1, 4), "u1")), np.zeros(4, "i4"), np.ones(1)])


def test_suq_counts_texels():
    body = """suq.width.b32 %r0, [%image]; suq.height.b32 %r1, [%image]; suq.depth.b32 %r2, [%image];
        st.global.v4.b32 [%out], {%r0, %r1, %r2, %r2};"""
    kernel(body, "image out")(1, 1, [ptxemu.Surface(np.zeros((5, 7, 2), "f2"), channels=2), out := np.ones(4, "u4")])
    assert out.tolist() == [7, 5, 0, 0]


@pytest.mark.parametrize(
    ("statement", "feature"),
    [
        ("suld.b.a1d.b32.trap %r1, [%d1, {%t, %t}]", "layered surfaces"),
        ("sust.p.1d.b32.trap [%d1, {%t}], %t", "formatted"),
        ("sured.b.add.1d.u32.trap [%d1, {%t}], %t", "surface reductions"),
        ("suq.array_size.b32 %t, [%d1]", "suq.array_size"),
    ],
)
def test_other_forms_are_refused_by_name(statement, feature):
    with pytest.raises(ptxemu.UnsupportedError, match=feature):
        kernel(f"{statement};", "")(1, 1)
