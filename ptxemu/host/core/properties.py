"""What a device says of itself. That is what an H100 says, but for what its chip decides and what ptxemu lacks."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from ptxemu.model.chips import Chip
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.model.state import WARP_SIZE

CUDA_VERSION = 13000
STREAM_PRIORITIES = range(-5, 1)


class _Board(NamedTuple):
    """The product that a chip is taken to be in."""

    name: str
    memory_bytes: int
    l2_mebibytes: int
    bus_bits: int
    kilohertz: int
    memory_kilohertz: int
    floats_per_double: int = 2


_BOARDS = {
    "v100": _Board("Tesla V100-SXM2-32GB", 32 << 30, 6, 4096, 1_530_000, 877_000),
    "a100": _Board("NVIDIA A100-SXM4-80GB", 80 << 30, 40, 5120, 1_410_000, 1_593_000),
    "ada": _Board("NVIDIA RTX 6000 Ada Generation", 48 << 30, 96, 384, 2_505_000, 10_001_000, 64),
    "h100": _Board("NVIDIA H100 80GB HBM3", 85_017_493_504, 50, 5120, 1_980_000, 2_619_000),
    "b200": _Board("NVIDIA B200", 178 << 30, 126, 7680, 1_965_000, 3_996_000),
    "rtx5090": _Board("NVIDIA GeForce RTX 5090", 32 << 30, 96, 512, 2_407_000, 14_001_000, 64),
}

# A program that asks first can then do without, where it would be refused.
_LACKED = """
    CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM COOPERATIVE_MULTI_DEVICE_LAUNCH VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED
    HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED HANDLE_TYPE_FABRIC_SUPPORTED GENERIC_COMPRESSION_SUPPORTED
    GPU_DIRECT_RDMA_SUPPORTED GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED SPARSE_CUDA_ARRAY_SUPPORTED
    DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED TIMELINE_SEMAPHORE_INTEROP_SUPPORTED MEMPOOL_SUPPORTED_HANDLE_TYPES
    DMA_BUF_SUPPORTED IPC_EVENT_SUPPORTED UNIFIED_FUNCTION_POINTERS HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    HOST_NUMA_MEMORY_POOLS_SUPPORTED HOST_MEMORY_POOLS_SUPPORTED HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
"""
_PROPERTIES_BYTES = {12: 1032, 13: 1008}


def device_name(chip: Chip) -> str:
    return _BOARDS[chip.name].name


def device_uuid(chip: Chip) -> bytes:
    return hashlib.sha256(f"ptxemu {chip.name}".encode()).digest()[:16]


def memory_bytes(chip: Chip) -> int:
    return _BOARDS[chip.name].memory_bytes


@functools.cache
def attributes(chip: Chip) -> dict[int, int]:
    """By their numbers, which the runtime and the driver share."""
    board, reserved = _BOARDS[chip.name], RESERVED_SHARED_BYTES if chip.architecture >= 80 else 0
    own = dict.fromkeys(_LACKED.split(), 0) | {
        "COMPUTE_CAPABILITY_MAJOR": chip.architecture // 10,
        "COMPUTE_CAPABILITY_MINOR": chip.architecture % 10,
        "MULTIPROCESSOR_COUNT": chip.multiprocessors,
        "MAX_THREADS_PER_MULTIPROCESSOR": chip.warps_per_multiprocessor * WARP_SIZE,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": chip.blocks_per_multiprocessor,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": chip.shared_bytes_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": chip.shared_bytes_per_block + reserved,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": reserved,
        "CLUSTER_LAUNCH": int(chip.architecture >= 90),
        "TENSOR_MAP_ACCESS_SUPPORTED": int(chip.architecture >= 90),
        "L2_CACHE_SIZE": board.l2_mebibytes << 20,
        "MAX_PERSISTING_L2_CACHE_SIZE": (board.l2_mebibytes << 20) * 5 // 8 if chip.architecture >= 80 else 0,
        "GLOBAL_MEMORY_BUS_WIDTH": board.bus_bits,
        "CLOCK_RATE": board.kilohertz,
        "MEMORY_CLOCK_RATE": board.memory_kilohertz,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": board.floats_per_double,
    }
    values = {int(number): own.pop(name, int(value)) for number, name, value, *_ in _rows()}
    assert not own, f"there are no attributes {own}"
    return values


def device_properties(chip: Chip, version: int) -> bytes:
    """A `cudaDeviceProp`, as that version of the runtime lays it out."""
    properties = bytearray(device_name(chip).encode().ljust(256, b"\0") + device_uuid(chip).ljust(32, b"\0"))
    properties += memory_bytes(chip).to_bytes(8, "little")
    properties = properties.ljust(_PROPERTIES_BYTES[version], b"\0")
    for number, _, _, *place in _rows():
        if place and (offset := place[1 if version == 12 else 2]) != "-":
            start, size = int(offset), int(place[0])
            properties[start : start + size] = attributes(chip)[int(number)].to_bytes(size, "little", signed=True)
    return bytes(properties)


def _rows() -> list[list[str]]:
    return [row.split() for row in Path(__file__).with_name("attributes.txt").read_text("ascii").splitlines()[1:]]
