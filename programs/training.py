"""Mixed-precision training of a small network, with the kernels of training.ptx. Run it with `python training.py`.

The network, relu(x W1) W2, learns the distances |x[i] - x[i + 1]| from fresh random batches. Three things make the
precision mixed:

- Every product, forward and backward, takes f16 on Tensor Cores.
- The weights have an f32 master copy, in which steps too small for an f16 add up.
- The loss is scaled, so that small gradients survive in f16. The scale looks for the largest value that works: an
  overflow skips the step and halves it, and a run of good steps doubles it.
"""

import math
from pathlib import Path

import numpy as np

import ptxemu

KERNELS = ptxemu.load(Path(__file__).with_name("training.ptx"))
BATCH, INPUTS, HIDDEN, OUTPUTS = 64, 16, 64, 8
RATE, PATIENCE = 0.75, 50


def product(a, b, *, transpose_a=False, transpose_b=False):
    (m, k), n = (a.T if transpose_a else a).shape, (b.T if transpose_b else b).shape[1]
    c = np.empty((m, n), np.float32)
    KERNELS.kernel("product")((n // 8, m // 16), 32, [k, a, int(transpose_a), b, int(transpose_b), c])
    return c


def for_each(array, kernel, arguments):
    KERNELS.kernel(kernel)(array.size // 128, 128, arguments)


def loss_and_gradients(x, targets, w1, w2, scale):
    """The mean squared error, and `scale` times its gradients for the two layers."""
    hidden, d_hidden = np.empty((2, BATCH, HIDDEN), np.float16)
    squares, d_outputs = np.empty_like(targets), np.empty_like(targets, np.float16)

    for_each(hidden, "relu", [product(x, w1), hidden])
    for_each(targets, "loss_gradient", [product(hidden, w2), targets, scale * 2 / targets.size, squares, d_outputs])
    for_each(hidden, "relu_gradient", [product(d_outputs, w2, transpose_b=True), hidden, d_hidden])
    gradients = [product(x, d_hidden, transpose_a=True), product(hidden, d_outputs, transpose_a=True)]
    return math.fsum(squares.flat) / squares.size, gradients


def train(steps):
    """Yields each step's loss and scale, whether it was skipped, and the master weights."""
    random = np.random.PCG64(0)  # Its raw bits are the same in every version of NumPy.

    def uniform(*shape):
        return ((random.random_raw(shape) >> 40) / 2**23 - 1).astype(np.float32)

    masters = [uniform(INPUTS, HIDDEN) / 4, uniform(HIDDEN, OUTPUTS) / 4]
    halves = [master.astype(np.float16) for master in masters]
    scale, good_steps = 2.0**25, 0
    for _ in range(steps):
        x = uniform(BATCH, INPUTS).astype(np.float16)
        targets = abs(np.diff(x[:, : OUTPUTS + 1].astype(np.float32)))
        loss, gradients = loss_and_gradients(x, targets, *halves, scale)

        overflowed = np.zeros(1, np.uint32)
        for gradient in gradients:
            for_each(gradient, "find_overflow", [gradient, overflowed])
        if not overflowed[0]:
            for gradient, master, half in zip(gradients, masters, halves, strict=True):
                for_each(gradient, "descend", [RATE / scale, gradient, master, half])
        yield loss, scale, bool(overflowed[0]), masters

        good_steps = 0 if overflowed[0] else good_steps + 1
        if overflowed[0]:
            scale /= 2
        elif good_steps % PATIENCE == 0:
            scale *= 2


if __name__ == "__main__":
    print("step  scale  loss")
    for step, (loss, scale, skipped, _) in enumerate(train(601)):
        if skipped or step % 50 == 0:
            remark = "overflow: skipped" if skipped else "#" * math.ceil(loss * 200)
            print(f"{step:4}   2^{math.log2(scale):.0f}  {loss:.4f}  {remark}")
