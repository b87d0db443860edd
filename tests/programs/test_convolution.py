import numpy as np
import pytest

from tools.programs.record import script


@pytest.mark.parametrize(
    ("shape", "size", "outputs", "stride", "padding"),
    [
        ((2, 7, 6, 3), 3, 5, 1, 1),
        ((1, 9, 8, 40), 3, 17, 2, 2),
        ((3, 5, 8, 1), 2, 1, 3, 0),
        ((1, 1, 1, 16), 1, 16, 1, 0),
    ],
)
def test_both_passes_match_a_direct_convolution(shape, size, outputs, stride, padding):
    layer, random, (_, height, width, channels) = script("convolution"), np.random.default_rng(0), shape
    images, filters = (random.integers(-5, 6, each) for each in (shape, (size, size, channels, outputs)))
    padded = np.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nyxcij,ijcf->nyxf", windows, filters)
    np.testing.assert_array_equal(layer.forward(images.astype("f2"), filters, stride, padding), expected)

    gradient, scattered = random.integers(-5, 6, expected.shape), np.zeros_like(padded)
    for y, x in np.ndindex(expected.shape[1:3]):
        patch = scattered[:, y * stride : y * stride + size, x * stride : x * stride + size]
        patch += np.einsum("nf,ijcf->nijc", gradient[:, y, x], filters)
    inside = scattered[:, padding : padding + height, padding : padding + width]
    np.testing.assert_array_equal(layer.backward(gradient, filters, height, width, stride, padding), inside)
