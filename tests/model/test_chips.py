from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.model.chips import CHIPS, H100
from tests.kernels import kernel

EIGHT = "{%r0, %r0, %r0, %r0, %r0, %r0, %r0, %r0}"
SUMS = "{%f0, %f1, %f2, %f3, %f4, %f5, %f6, %f7}"


def test_one_kernel_gives_each_chips_own_sum():
    """1 plus 16 products of 1.75 * 2^-23, of which a chip keeps one, two or three bits."""
    body = f"""mov.b32 %r0, 0x0F000F00; mov.b32 %r1, 0x10001000; mov.f32 %f0, 1.0;
        wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {SUMS}, {EIGHT}, {EIGHT.replace("r0", "r1")}, {SUMS};
        st.f32 [%out], %f0;"""
    product, out, gains = kernel(body, target="sm_70"), np.zeros(1, np.float32), {}
    for chip in "v100", "h100", "a100", "b200", "ada", "h100":
        product(1, 32, [out], chip=chip)
        gains[chip] = (float(out[0]) - 1) * 2**23
    assert gains == {"v100": 16, "a100": 24, "ada": 24, "h100": 28, "b200": 28}


@pytest.mark.parametrize(
    ("target", "able"),
    [
        ("sm_80", "a100 ada h100 b200 rtx5090"),
        ("sm_90", "h100 b200 rtx5090"),
        ("sm_90a", "h100"),
        ("sm_100", "b200 rtx5090"),
        ("sm_100f", "b200"),
        ("sm_100a", "b200"),
        ("sm_103", "rtx5090"),
        ("sm_103f", ""),
        ("sm_120f", "rtx5090"),
        ("sm_120a", "rtx5090"),
        ("sm_121", ""),
    ],
)
def test_which_chips_run_a_target(target, able):
    empty = ptxemu.assemble(f".version 8.8 .target {target} .address_size 64 .entry empty() {{ }}").kernel()
    for chip in CHIPS:
        if chip in able.split():
            empty(1, 1, chip=chip)
            continue
        with pytest.raises(ptxemu.LaunchError, match=f"{target}, which the {chip}") as caught:
            empty(1, 1, chip=chip)
        assert (able.split() or ["no chip"])[0] in caught.value.hint


@pytest.mark.parametrize(
    ("chip", "kibibytes"), [("v100", 96), ("a100", 163), ("ada", 99), ("h100", 227), ("b200", 227), ("rtx5090", 99)]
)
def test_shared_memory_limits(chip, kibibytes):
    empty = kernel("", target="sm_70")
    empty(1, 1, [None], chip=chip, shared_mem=kibibytes * 1024)
    with pytest.raises(ptxemu.LaunchError, match=f"the limit is {kibibytes * 1024}"):
        empty(1, 1, [None], chip=chip, shared_mem=kibibytes * 1024 + 1)


def test_an_unknown_chip_gets_a_hint():
    with pytest.raises(ptxemu.LaunchError, match="did you mean `a100`"):
        kernel("")(1, 1, [None], chip="a10")


def test_occupancy_is_the_drivers():
    rows = np.loadtxt(Path(__file__).with_name("hopper_occupancy.txt"), int).tolist()
    assert [H100.occupancy(*row[:3]) for row in rows] == [row[3] for row in rows]


@pytest.mark.parametrize(
    ("threads", "shared_bytes", "clusters"),
    [
        (32, 200000, [132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7]),
        (1024, 0, [264, 132, 79, 62, 47, 39, 32, 30, 23, 21, 16, 14]),
        (32, 70000, [396, 198, 124, 92, 69, 62, 47, 45, 37, 30, 28, 21]),
        (32, 45670, [528, 264, 163, 124, 94, 79, 69, 62, 51, 44, 37, 28]),
        (32, 0, [1056, 528, 327, 248, 193, 163, 139, 124, 102, 88, 74, 58]),
    ],
)
def test_it_holds_as_many_clusters_as_an_h200_launched_cooperatively(threads, shared_bytes, clusters):
    sizes = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16
    assert [H100.resident_blocks(threads, 0, shared_bytes, size) // size for size in sizes] == clusters
