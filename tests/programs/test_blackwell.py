import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from tests.commands import PROGRAMS, command
from tests.isa.tensor import model
from tests.kernels import fault_of

GEMM = (PROGRAMS / "blackwell_gemm.ptx").read_text()


def multiply(a, b, text=GEMM, **options):
    c = np.zeros((len(a), len(b)), np.float32)
    arguments = [*(ptxemu.TensorMap(each, box=(64, 128), swizzle=128) for each in (a, b)), c, *c.shape, a.shape[1]]
    grid = -(-len(b) // 128), -(-len(a) // 128)
    result = ptxemu.assemble(text).kernel()(grid, 192, arguments, shared_mem=98304, chip="b200", **options)
    assert result.warnings == []
    return c


def factors(m, n, k, seed=0):
    return (np.random.default_rng([seed, rows]).standard_normal((rows, k)).astype(np.float16) for rows in (m, n))


@settings(max_examples=10)
@given(st.integers(1, 140), st.integers(1, 35), st.integers(1, 40), st.sampled_from([None, 1, 2]))
def test_the_gemm_gives_the_bits_of_the_published_model(m, quarter_n, eighth_k, seed):
    a, b = factors(m, 4 * quarter_n, 8 * eighth_k)
    expected = np.zeros((len(a), len(b)))
    for k in range(0, a.shape[1], 16):
        left, right = np.broadcast_arrays(a[:, None, k : k + 16].astype(float), b[None, :, k : k + 16].astype(float))
        expected = model.step(left, right, expected, ("f16", "f16", "f32"), model.CORES["b200"])
    np.testing.assert_array_equal(multiply(a, b, seed=seed), expected)


def without_wait(barrier):
    return re.sub(rf"wait_until_{barrier}:[^;]*;[^;]*;", "", GEMM)


def test_the_sanitizer_passes_it():
    multiply(*factors(130, 132, 520), sanitize=True)


@pytest.mark.parametrize("barrier", ["full", "done"])
def test_the_sanitizer_finds_a_missing_wait(barrier):
    assert fault_of(multiply, *factors(8, 8, 520), without_wait(barrier), sanitize=True).kind == "async-hazard"


def test_without_the_last_wait_the_result_is_nan():
    assert np.isnan(multiply(*factors(8, 8, 64), without_wait("done"))).all()


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_block_scaled_product_matches_numpy(seed):
    rng, d = np.random.default_rng(seed), np.zeros((128, 32), np.float32)
    a, b = (rng.integers(0, 256, (rows, 64), np.uint8) for rows in d.shape)
    a_scales, b_scales = (rng.integers(126, 130, (rows, 4), np.uint8) for rows in d.shape)

    def numbers(packed, scales):
        codes = np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)
        magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7]
        return np.where(codes & 8, -magnitudes, magnitudes) * np.repeat(2.0 ** (scales - 127.0), 32, axis=1)

    kernel = ptxemu.load(PROGRAMS / "blackwell_mxfp4.ptx").kernel()
    assert kernel(1, 128, [a, a_scales, b, b_scales, d], chip="b200", sanitize=True).warnings == []
    np.testing.assert_array_equal(d, numbers(a, a_scales) @ numbers(b, b_scales).T)


@pytest.mark.parametrize("chip", ["h100", "rtx5090"])
def test_no_other_chip_runs_it(chip):
    with pytest.raises(ptxemu.LaunchError, match="sm_100a"):
        ptxemu.load(PROGRAMS / "blackwell_mxfp4.ptx").kernel()(1, 128, [np.zeros(1, np.uint8)] * 5, chip=chip)


@pytest.mark.parametrize("name", ["trace.txt", "trace.jsonl"])
def test_a_trace_has_tensor_memory_and_the_work_in_flight(name, tmp_path):
    multiply(*factors(8, 8, 64), trace=tmp_path / name)
    products = [each for each in ptxemu.read_trace(tmp_path / name) if "tcgen05.mma" in each["instruction"]]
    assert [each["in_flight"]["tensor_work"] for each in products] == [1, 2, 3, 4]
    accesses = [(each["space"], each["use"], each["bytes"]) for each in products[0]["memory"]]
    assert accesses == [*[("shared", "load", 128 * 16 * 2)] * 2, ("tensor", "store", 128 * 128 * 4)]


def test_a_capture_runs_again_and_is_profiled(tmp_path):
    multiply(np.eye(8, 64, dtype=np.float16), np.full((8, 64), 3, np.float16), capture=tmp_path / "kept")
    output = command(f"run {tmp_path / 'kept'} --profile").output
    assert "[[3.0 3.0" in output
    assert f"{4 * 2 * 128 * 16 * 2:,} bytes of shared memory read by tcgen05" in output
