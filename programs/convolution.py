"""A convolution layer, forward and backward, from the kernels of convolution.ptx. Run it with `python convolution.py`.

Images are [image][y][x][channel], and filters are [dy][dx][channel][filter].
"""

from pathlib import Path

import numpy as np

import ptxemu

KERNELS = ptxemu.load(Path(__file__).with_name("convolution.ptx"))


def padded(matrix):
    """As f16, with zeros up to whole tiles of 16 x 16."""
    return np.pad(matrix.astype(np.float16, order="C"), [(0, -extent % 16) for extent in matrix.shape])


def product(a, b):
    c = np.empty((len(a), b.shape[1]), np.float32)
    KERNELS.kernel("product")((c.shape[1] // 16, len(c) // 16), 32, [len(b), a, b, c])
    return c


def forward(images, filters, stride=1, padding=0):
    (count, height, width, channels), (size, *_, outputs) = images.shape, filters.shape
    out_height, out_width = ((extent + 2 * padding - size) // stride + 1 for extent in (height, width))
    pixels = count * out_height * out_width

    patches = padded(np.zeros((pixels, size * size * channels)))
    geometry = [height, width, channels, size, stride, padding, patches.shape[1]]
    KERNELS.kernel("im2col")((out_width, out_height, count), 64, [*geometry, images, patches])
    result = product(patches, padded(filters.reshape(-1, outputs)))
    return result[:pixels, :outputs].reshape(count, out_height, out_width, outputs)


def backward(gradient, filters, height, width, stride=1, padding=0):
    """The gradient of the images, from that of the outputs."""
    (count, out_height, out_width, outputs), (size, _, channels, _) = gradient.shape, filters.shape

    patches = product(padded(gradient.reshape(-1, outputs)), padded(filters.reshape(-1, outputs).T))
    images = np.empty((count, height, width, channels), np.float32)
    geometry = [out_height, out_width, channels, size, stride, padding, patches.shape[1]]
    KERNELS.kernel("col2im")((width, height, count), 32, [*geometry, patches, images])
    return images


if __name__ == "__main__":
    square = np.zeros((1, 7, 7, 1), np.float16)
    square[0, 2:5, 2:5] = 1
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).reshape(3, 3, 1, 1)
    edges = forward(square, sobel, padding=1)
    print(f"A square's upright edges:\n{edges[0, ..., 0]}")
    print(f"The gradient of half their sum of squares:\n{backward(edges, sobel, 7, 7, padding=1)[0, ..., 0]}")
