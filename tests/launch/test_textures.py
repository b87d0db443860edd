import pickle
import re

import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel

FLOATS, BYTES = np.zeros((4, 6), "f4"), np.zeros((4, 6), "u1")
SAMPLE = "tex.1d.v4.f32.f32 {%f1, _, _, _}, [%image, {0.25}]; st.global.f32 [%out], %f1;"


def sampled(texture):
    kernel(SAMPLE, "image out")(1, 1, [texture, out := np.zeros(1, "f4")])
    return out[0]


@pytest.mark.parametrize(
    ("texels", "options", "words"),
    [
        ("image.png", {}, "must be an array, not str"),
        ([], {}, "at least one mip level"),
        (np.zeros(4), {}, "cannot be float64"),
        (FLOATS.T, {}, "not C-contiguous"),
        (FLOATS[:0], {}, "is empty"),
        (np.zeros((), "f4"), {}, "are shaped ([depth,] [height,] width), not ()"),
        (np.zeros((2, 2, 2, 2), "f4"), {}, "not (2, 2, 2, 2)"),
        (FLOATS[0], {"layered": True}, "are shaped (layers, [height,] width)"),
        (
            np.zeros((1, 1, 16385), "u1"),
            {},
            "16384 x 16384 or 8192 x 8192 x 32768 texels, not 16385 x 1 x 1",
        ),
        (FLOATS, {"channels": 3}, "1, 2 or 4 channels"),
        (FLOATS, {"channels": 2}, "the last axis must be 2"),
        (FLOATS, {"filter": "linaer"}, "did you mean `linear`"),
        (FLOATS, {"mip_filter": None}, "`mip_filter` must be 'point' or 'linear'"),
        (FLOATS, {"address": ["wrap"]}, "lists 1 modes, but this is a 2-D texture"),
        (FLOATS, {"address": 3}, "`address` must be"),
        (FLOATS, {"normalized": "no"}, "must be True or False"),
        (FLOATS, {"read": "normalized"}, "only 8- and 16-bit integers"),
        (BYTES, {"filter": "linear"}, 'add `read="normalized"`'),
        (FLOATS, {"border": 1}, "must be 4 numbers"),
        (FLOATS, {"border": (0, 0, 0, 10**400)}, "does not fit"),
        (BYTES, {"border": (0.5, 0, 0, 0)}, "must be 32-bit integers"),
        ([FLOATS, FLOATS], {}, "mip level 1 must be float32 shaped (2, 3), not float32 shaped (4, 6)"),
        ([FLOATS, BYTES[:2, :3].copy()], {}, "not uint8"),
        ([FLOATS] * 4, {}, "at most 3 mip levels"),
    ],
)
def test_a_bad_texture_is_explained(texels, options, words):
    with pytest.raises(ptxemu.LaunchError, match=re.escape(words)):
        ptxemu.Texture(texels, **options)


def test_a_surface_has_no_levels():
    with pytest.raises(ptxemu.LaunchError, match="must be an array, not list"):
        ptxemu.Surface([FLOATS])


def test_a_handle_needs_a_64_bit_parameter():
    text = ".version 8.0 .target sm_80 .address_size 64 .entry k(.param .u32 image) { ret; }"
    with pytest.raises(ptxemu.LaunchError, match="it is 4 bytes, but this Texture is 8"):
        ptxemu.assemble(text).kernel()(1, 1, [ptxemu.Texture(FLOATS)])


def test_a_pickled_texture_keeps_its_texels_and_options():
    texture = ptxemu.Texture(np.array([8, 0], "f4"), filter="linear", address="border", border=(4, 0, 0, 0))
    assert sampled(pickle.loads(pickle.dumps(texture))) == 0.25 * 4 + 0.75 * 8


def test_a_texture_sees_what_a_surface_over_its_array_stored():
    texture, surface = ptxemu.Texture(texels := np.zeros(2, "f4")), ptxemu.Surface(texels)
    kernel("sust.b.1d.b32.trap [%image, {0}], {0f3FC00000};", "image")(1, 1, [surface])
    assert sampled(texture) == 1.5


@pytest.mark.parametrize(
    ("largest", "levels"), [((32768,), 2), ((2, 32768), 2), ((32768, 2), 2), ((32768, 2, 2), 1), ((32768, 2, 2), 2)]
)
def test_the_longest_side_is_what_the_driver_allows(largest, levels):
    def texture(shape):
        return ptxemu.Texture([np.zeros([side >> level for side in shape], "u1") for level in range(levels)])

    texture(largest)
    with pytest.raises(ptxemu.LaunchError, match="is at most"):
        texture([side + (side > 2) for side in largest])
