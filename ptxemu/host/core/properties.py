"""What a device says of itself. That is what an H100 says, but for what its chip decides and what ptxemu lacks."""

import functools
from pathlib import Path

from ptxemu.model.boards import BOARDS, device_uuid
from ptxemu.model.chips import Chip
from ptxemu.model.state import WARP_SIZE

STREAM_PRIORITIES = range(-5, 1)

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
_COLUMNS_OF_A_PROPERTY = 6


def device_name(chip: Chip) -> str:
    return BOARDS[chip.name].name


def memory_bytes(chip: Chip) -> int:
    return BOARDS[chip.name].memory_bytes


@functools.cache
def attributes(chip: Chip) -> dict[int, int]:
    """By their numbers, which the runtime and the driver share."""
    board = BOARDS[chip.name]
    own = dict.fromkeys(_LACKED.split(), 0) | {
        "COMPUTE_CAPABILITY_MAJOR": chip.architecture // 10,
        "COMPUTE_CAPABILITY_MINOR": chip.architecture % 10,
        "MULTIPROCESSOR_COUNT": chip.multiprocessors,
        "MAX_THREADS_PER_MULTIPROCESSOR": chip.warps_per_multiprocessor * WARP_SIZE,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": chip.blocks_per_multiprocessor,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": chip.shared_bytes_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": chip.shared_bytes_per_multiprocessor,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": chip.reserved_shared_bytes,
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
    for number, _, _, size, in_12, in_13 in (row for row in _rows() if len(row) == _COLUMNS_OF_A_PROPERTY):
        if (offset := in_12 if version == 12 else in_13) != "-":
            field = attributes(chip)[int(number)].to_bytes(int(size), "little", signed=True)
            properties[int(offset) : int(offset) + len(field)] = field
    return bytes(properties)


def _rows() -> list[list[str]]:
    return [row.split() for row in Path(__file__).with_name("attributes.txt").read_text("ascii").splitlines()[1:]]
