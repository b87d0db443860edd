import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel

KEEP = "st.global.f32 [%out], %f0;"
TEXELS = "{%f0, %f1, %f2, %f3}"


def run(body, image, threads=1):
    """The kernel writes row 0 of the image's array first."""
    texels = ptxemu.empty((2, 4), np.float32)
    start = "setp.eq.u32 %p0, %t, 0; @%p0 st.global.v4.f32 [%texels], {1.0, 2.0, 3.0, 4.0};\n"
    arguments = [texels, image(texels), np.zeros(1, np.float32)]
    return kernel(start + body, "texels image out")(1, threads, arguments, sanitize=True)


@pytest.mark.parametrize(
    ("image", "read", "bug", "mend"),
    [
        (ptxemu.Texture, f"tex.2d.v4.f32.s32 {TEXELS}, [%image, {{1, ?}}];", "1", "0"),
        (
            lambda each: ptxemu.Texture(each, filter="linear"),
            f"tex.2d.v4.f32.f32 {TEXELS}, [%image, {{1.0, ?}}];",
            "0.75",
            "0.5",
        ),
        (ptxemu.Texture, f"tld4.r.2d.v4.f32.f32 {TEXELS}, [%image, {{1.0, ?}}];", "1.0", "0.0"),
        (ptxemu.Surface, "suld.b.2d.b32.trap {%f0}, [%image, {4, ?}];", "1", "0"),
    ],
)
def test_an_undefined_texel(image, read, bug, mend):
    assert fault_of(run, read.replace("?", bug) + KEEP, image).kind == "uninitialized"
    run(read.replace("?", mend) + KEEP, image)


def test_a_texture_read_races_with_a_write():
    fault = fault_of(run, f"tex.2d.v4.f32.s32 {TEXELS}, [%image, {{1, 0}}]; @!%p0 {KEEP}", ptxemu.Texture, 2)
    assert (fault.kind, fault.line, fault.other_line) == ("race", 2, 1)


def test_a_later_mip_level_is_followed_too():
    def as_second_level(texels):
        return ptxemu.Texture([np.ones((4, 8), np.float32), texels], normalized=True)

    read = f"tex.level.2d.v4.f32.f32 {TEXELS}, [%image, {{0.3, ?}}], 1.0;"
    run(read.replace("?", "0.25") + KEEP, as_second_level)
    assert fault_of(run, read.replace("?", "0.75") + KEEP, as_second_level).kind == "uninitialized"
    assert fault_of(run, read.replace("?", "0.25") + f"@!%p0 {KEEP}", as_second_level, 2).kind == "race"
