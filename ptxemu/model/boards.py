"""The products that the chips are taken to be in, for programs that ask."""

import hashlib
from typing import NamedTuple

from ptxemu.model.chips import Chip

CUDA_VERSION = 13000


class Board(NamedTuple):
    name: str
    memory_bytes: int
    l2_mebibytes: int
    bus_bits: int
    kilohertz: int
    memory_kilohertz: int
    floats_per_double: int = 2


BOARDS = {
    "v100": Board("Tesla V100-SXM2-32GB", 32 << 30, 6, 4096, 1_530_000, 877_000),
    "a100": Board("NVIDIA A100-SXM4-80GB", 80 << 30, 40, 5120, 1_410_000, 1_593_000),
    "ada": Board("NVIDIA RTX 6000 Ada Generation", 48 << 30, 96, 384, 2_505_000, 10_001_000, 64),
    "h100": Board("NVIDIA H100 80GB HBM3", 85_017_493_504, 50, 5120, 1_980_000, 2_619_000),
    "b200": Board("NVIDIA B200", 178 << 30, 126, 7680, 1_965_000, 3_996_000),
    "rtx5090": Board("NVIDIA GeForce RTX 5090", 32 << 30, 96, 512, 2_407_000, 14_001_000, 64),
}


def device_uuid(chip: Chip) -> bytes:
    return hashlib.sha256(f"ptxemu {chip.name}".encode()).digest()[:16]
