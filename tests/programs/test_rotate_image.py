from pathlib import Path

import numpy as np

import ptxemu

ROTATE = ptxemu.load(Path(__file__).parents[2] / "programs/rotate_image.ptx").kernel()


def rotated(image, cosine, sine):
    texture = ptxemu.Texture(image, filter="linear", address="border")
    ROTATE((3, 3), (8, 8), [texture, cosine, sine, result := np.full_like(image, np.nan)])
    return result


def test_a_quarter_turn_is_exact():
    image = np.random.default_rng(0).random((19, 19), "f4")
    np.testing.assert_array_equal(rotated(image, 0, 1), np.rot90(image, -1))


def test_another_angle_is_bilinear_to_within_the_weights_precision():
    image = np.random.default_rng(1).random((13, 21), "f4")
    rows, columns = np.indices(image.shape)
    source = (columns - 10 + 1j * (rows - 6)) / (0.8 + 0.6j) + (10 + 6j)
    tent_x = (1 - abs(source.real[..., None] - np.arange(21))).clip(0)
    tent_y = (1 - abs(source.imag[..., None] - np.arange(13))).clip(0)
    expected = np.einsum("ijy,yx,ijx->ij", tent_y, image, tent_x)
    np.testing.assert_allclose(rotated(image, 0.8, 0.6), expected, atol=2 / 256, rtol=0)
