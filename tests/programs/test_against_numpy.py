"""The example programs, against NumPy."""

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS, command

RANDOM = np.random.default_rng


def launch(name, *arguments):
    ptxemu.load(PROGRAMS / f"{name}.ptx").kernel()(*arguments)


@pytest.mark.parametrize("name", sorted(path.name for path in PROGRAMS.glob("*.ptx")))
def test_each_runs_as_it_is_and_is_described(name, monkeypatch):
    monkeypatch.chdir(PROGRAMS)
    assert command(f"run {name} --sanitize").stdout
    assert f"`{name}`" in (PROGRAMS / "README.md").read_text()


def test_saxpy():
    x, y = RANDOM(0).normal(size=(2, 100)).astype(np.float32)
    expected = np.concatenate([2 * x[:70] + y[:70], y[70:]])
    launch("saxpy", 2, 48, [70, 2, x, y])
    assert y.tolist() == expected.tolist()


def test_divergence():
    n, steps = np.arange(1, 33), np.zeros(32, int)
    while (going := n != 1).any():
        n, steps = np.where(going, np.where(n % 2, 3 * n + 1, n // 2), n), steps + going
    launch("divergence", 1, 32, results := [np.zeros(32, np.uint32), np.zeros(32, np.uint32)])
    assert results[0].tolist() == steps.tolist()
    assert results[1].tolist() == [(steps >= own).sum() if own else 0 for own in steps]


@pytest.mark.parametrize("block", [32, 96, 1024])
def test_reduction(block):
    x, total = RANDOM(0).integers(-1000, 1000, 1500, np.int32), np.zeros(1, np.int32)
    launch("reduction", -(-len(x) // block), block, [len(x), x, total])
    assert total[0] == x.sum()


@pytest.mark.parametrize(("name", "wavefronts"), [("transpose", 32), ("transpose_padded", 1)])
def test_transposes(name, wavefronts):
    matrix, out = RANDOM(0).normal(size=(96, 64)).astype(np.float32), np.zeros((64, 96), np.float32)
    result = ptxemu.load(PROGRAMS / f"{name}.ptx").kernel()((2, 3), (32, 32), [96, 64, matrix, out], profile=True)
    assert (out == matrix.T).all()
    assert result.counters["shared_load_wavefronts"] == wavefronts * matrix.size // 32


def test_histogram():
    data, bins = RANDOM(0).binomial(255, 0.5, 5001).astype(np.uint8), np.zeros(256, np.uint32)
    launch("histogram", 3, 256, [len(data), data, bins])
    assert bins.tolist() == np.bincount(data, minlength=256).tolist()


def test_mma_gemm():
    # Sums of small integers are exact in any order.
    a, b = (
        RANDOM(rows).integers(-9, 9, (rows, columns)).astype(np.float16) for rows, columns in ((96, 160), (160, 64))
    )
    launch("mma_gemm", (2, 3), 128, [64, 160, a, b, c := np.zeros((96, 64), np.float32)])
    assert (c == a.astype(float) @ b.astype(float)).all()
