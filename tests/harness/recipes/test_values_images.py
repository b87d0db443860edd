from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.harness.recipes.values import ValueReader
from tests.kernels import kernel


def read(text):
    reader = ValueReader(Path(), print)
    return reader.read(text, "image"), reader.buffers


def test_a_texture_takes_levels_and_the_options_of_the_library():
    options = "layered=false+normalized+filter=linear+mip_filter=linear+address=border,clamp+border=16,0,0,0"
    texture, buffers = read(f"texture:f32:2x2:4+f32:1x1:8+{options}")
    body = "tex.level.2d.v4.f32.f32 {%f1, _, _, _}, [%image, {0.0, 0.0}], 0.5; st.global.f32 [%out], %f1;"
    kernel(body, "image out")(1, 1, [texture, out := np.zeros(1, "f4")])
    assert out[0] == ((16 + 4) / 2 + (16 + 8) / 2) / 2
    assert list(buffers) == ["image", "image.1"]


def test_a_surface_is_a_buffer_that_the_kernel_changes():
    surface, buffers = read("surface:u8:2x2+channels=2")
    kernel("sust.b.1d.b16.trap [%image, {2}], {0x0201};", "image")(1, 1, [surface])
    assert buffers["image"].tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("texture:f32:4+filtre=linear", "did you mean `filter`"),
        ("texture:f32:4+filter=point+filter=point", "given twice"),
        ("texture:filter=linear", "at least one mip level"),
        ("texture:7", "`7` is not a value"),
        ("surface:f32:4+f32:2", "one array, not 2"),
        ("surface:f32:4+filter=linear", "a surface has no option `filter`"),
    ],
)
def test_bad_values_are_explained(text, words):
    with pytest.raises(ptxemu.LaunchError, match=words):
        read(text)
