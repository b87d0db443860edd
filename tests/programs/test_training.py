import itertools

import numpy as np
import pytest

from tools.programs.record import script

TRAINER = script("training")


@pytest.mark.parametrize(("turn_a", "turn_b"), list(itertools.product([False, True], repeat=2)))
def test_either_factor_may_be_transposed(turn_a, turn_b):
    a, b = (np.random.default_rng(0).integers(-9, 10, shape).astype("f2") for shape in ((32, 40), (40, 24)))
    given = a.T.copy() if turn_a else a, b.T.copy() if turn_b else b
    assert (TRAINER.product(*given, transpose_a=turn_a, transpose_b=turn_b) == a.astype(float) @ b).all()


def gradient_error(scale, noise):
    """Against backpropagation in NumPy, relative to the largest gradient. `noise` sizes the errors."""
    random = np.random.default_rng(0)
    x, w1, w2 = (random.integers(-4, 5, shape) / 8 for shape in ((64, 16), (16, 64), (64, 8)))
    hidden = np.maximum(x @ w1, 0)
    targets = (hidden @ w2 + noise * random.normal(size=(64, 8))).astype("f4")
    errors = hidden @ w2 - targets
    d_outputs = 2 * errors / errors.size
    expected = np.concatenate([x.T @ (d_outputs @ w2.T * (hidden > 0)), hidden.T @ d_outputs], axis=None)

    loss, gradients = TRAINER.loss_and_gradients(x.astype("f2"), targets, w1.astype("f2"), w2.astype("f2"), scale)
    assert loss == pytest.approx(np.mean(errors**2), rel=1e-5)
    return abs(np.concatenate(gradients, axis=None) / scale - expected).max() / abs(expected).max()


def test_gradients_match_numpy():
    assert gradient_error(2.0**10, noise=1) < 1e-3


def test_small_gradients_survive_only_with_loss_scaling():
    assert gradient_error(2.0**24, noise=1e-6) < 1e-3
    assert gradient_error(1.0, noise=1e-6) == 1


def test_the_loss_falls_and_an_overflow_skips_its_step():
    history = [(loss, scale, skipped, masters[0].copy()) for loss, scale, skipped, masters in TRAINER.train(200)]
    losses, scales, skips, weights = zip(*history, strict=True)
    assert losses[-1] < losses[0] / 20
    assert 0 < sum(skips) < 10
    for step in range(1, len(history) - 1):
        assert (weights[step] == weights[step - 1]).all() == skips[step] == (scales[step + 1] < scales[step])
