import pickle
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.harness.recipes.values import ValueReader
from ptxemu.launch.tensor_map import decode_map, encode_map
from ptxemu.model.tensor_maps import TensorGeometry
from tests.isa.test_tensor_copy import copy

MATRIX = np.arange(16 * 64, dtype=np.uint16).reshape(16, 64)
IMAGES = MATRIX.reshape(8, 4, 4, 8)


def first_rows(map):
    return copy("load", map, [0, 0], size=32).view(np.uint16)[:16].reshape(2, 8)


@pytest.mark.parametrize("view", [MATRIX, MATRIX[2::3, 8:30]])
def test_a_map_of_a_view_survives_pickling(view):
    map = pickle.loads(pickle.dumps(ptxemu.TensorMap(view, box=(8, 2))))
    np.testing.assert_array_equal(first_rows(map), view[:2, :8])


def test_a_flat_array_is_packed_storage_for_the_dims_given():
    map = ptxemu.TensorMap(MATRIX.ravel().view(np.uint8), element="u16", dims=(32, 32), box=(8, 2))
    np.testing.assert_array_equal(first_rows(map), MATRIX.reshape(32, 32)[:2, :8])


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        ([1, 2], {}, "describes an array, not list"),
        (MATRIX, {"element": "fp16"}, "did you mean `f16`"),
        (MATRIX, {"element": "u8"}, "`dims` must be given"),
        (MATRIX, {"dims": [2] * 6}, "1 to 5 dimensions"),
        (MATRIX, {"dims": (64, 0)}, r"dims\[1\] must be 1 to"),
        (MATRIX, {"strides": (24,)}, r"strides\[0\] must be a multiple of 16"),
        (MATRIX, {"strides": (1 << 40,)}, r"below 2\^40"),
        (MATRIX[::-1], {}, "not -128"),
        (MATRIX.T, {}, "must be contiguous"),
        (MATRIX, {"box": 8}, "sequence of integers"),
        (MATRIX, {"box": (8,)}, "needs 2 in `box`"),
        (MATRIX, {"box": (8, 257)}, r"box\[1\] must be 1 to 256"),
        (MATRIX, {"box": (12, 2)}, "multiple of 16 bytes, not 24"),
        (MATRIX.view(np.uint32), {"box": (256, 229)}, "the box is 234496 bytes"),
        (MATRIX, {"box": (32, 2), "swizzle": 32}, "wider than the swizzle"),
        (MATRIX, {"swizzle": 16}, "0, 32, 64 or 128"),
        (MATRIX, {"nan_fill": True}, "floating-point"),
        (MATRIX.view(np.float16), {"nan_fill": "no"}, "must be True or False"),
        (MATRIX, {"element_strides": (1, 9)}, "1 to 8, not 9"),
        (MATRIX, {"swizzle_atom": 32}, "only the swizzle of 128"),
        (MATRIX, {"im2col": ([], [])}, "3 to 5 dimensions"),
        (IMAGES, {"im2col": ([0], [0])}, "corner of 2 each"),
        (IMAGES, {"im2col": ([0, 0], [128, 0])}, "-128 to 127, not 128"),
        (IMAGES, {"im2col": ([2, 0], [-2, 0])}, "leave nothing"),
        (MATRIX, {"element": "b4x16_p64", "dims": (256, 16)}, r"box\[0\] is 128"),
    ],
)
def test_the_broken_rule_is_named(array, options, message):
    with pytest.raises(ptxemu.LaunchError, match=message):
        ptxemu.TensorMap(array, **{"box": (8, 2), **options})


def test_a_tensor_must_start_on_16_bytes_of_its_allocation():
    kernel = ptxemu.assemble(
        ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 a, .param .b8 m[128]) {}"
    )
    with pytest.raises(ptxemu.LaunchError, match="not 2 past one"):
        kernel.kernel()(1, 1, [MATRIX, ptxemu.TensorMap(MATRIX[:, 1:], box=(8, 2))])


def test_the_command_line_form():
    reader = ValueReader(Path(), print)
    map = reader.read("tensormap:u16:16x64:arange+box=8,2+strides=256", "a")
    np.testing.assert_array_equal(first_rows(map), MATRIX[:4:2, :8])
    np.testing.assert_array_equal(reader.buffers["a"], MATRIX)


def test_im2col_on_the_command_line():
    text = "tensormap:u16:8x4x4x8+box=8,300+im2col=-1,-2,0,1+element_strides=1,2,3,1"
    assert "element_strides=(1, 2, 3, 1) im2col=((-1, -2), (0, 1))" in repr(ValueReader(Path(), print).read(text, "a"))


def test_a_capture_can_tell_a_map_by_its_bytes():
    geometry = TensorGeometry(1, 16, [8, 4, 4], [16, 64], [8, 300], [1, 2, 1], 128, 32, False, ([-1], [2]))
    assert decode_map(encode_map(geometry, 256)) == geometry
    assert decode_map(bytes(range(128))) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [("", "needs a box"), ("+box=8x2", "not a value for `box`"), ("+box=8,2+swizle=32", "did you mean `swizzle`")],
)
def test_mistakes_on_the_command_line(settings, message):
    with pytest.raises(ptxemu.LaunchError, match=message):
        ValueReader(Path(), print).read(f"tensormap:u16:16x64{settings}", "a")


def test_a_dimension_is_at_most_what_the_hardware_takes():
    ptxemu.TensorMap(np.zeros(64, np.uint8), dims=[2**31], box=[16])
    with pytest.raises(ptxemu.LaunchError, match=r"1 to 2\^31"):
        ptxemu.TensorMap(np.zeros(64, np.uint8), dims=[2**31 + 1], box=[16])
