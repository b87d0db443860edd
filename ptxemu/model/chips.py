"""The GPUs that ptxemu can be."""

from dataclasses import dataclass, replace

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.jit import divide_up, round_up
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.model.state import WARP_SIZE

SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10

# Every chip has the same registers. A warp takes all its own from one file, 8 for each thread at a time.
REGISTER_FILES = 4
MOST_REGISTERS = 255
_REGISTERS_PER_FILE = 16384
_REGISTER_GRAIN = 8
REGISTERS_PER_MULTIPROCESSOR = REGISTER_FILES * _REGISTERS_PER_FILE

_CLUSTERED_BLOCKS_PER_MULTIPROCESSOR = 8


@dataclass(frozen=True)
class TensorCore:
    """How a generation adds floating-point products. `docs/reference/tensor-cores.md` explains the terms."""

    block: int
    """How many 16-bit products one step adds: half as many of tf32, and twice as many of fp8."""
    kept_bits: int
    lowest_exponent_f32: int
    lowest_exponent_f16: int
    kept_bits_fp8: int = 13
    mma_has_fp8: bool = False
    """Otherwise only `wgmma` or `tcgen05.mma` has, and `mma` widens fp8 to f16."""
    has_quad_pairs: bool = False
    """Otherwise the f16 `mma.m8n8k4` is done in ordinary f32."""


@dataclass(frozen=True)
class Chip:
    name: str
    architecture: int
    """Its newest target: 90 for sm_90."""
    multiprocessors: int
    warps_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_bytes_per_block: int
    tensor_core: TensorCore
    groups: tuple[int, ...] = ()
    """How many multiprocessors are in each of the groups that a cluster cannot straddle, if that is known."""

    @property
    def shared_bytes_per_multiprocessor(self) -> int:
        return self.shared_bytes_per_block + self.reserved_shared_bytes

    @property
    def reserved_shared_bytes(self) -> int:
        """What the system takes for each block."""
        return RESERVED_SHARED_BYTES if self.architecture >= 80 else 0

    def occupancy(self, threads: int, registers: int = 0, shared_bytes: int = 0) -> int:
        """How many blocks one multiprocessor holds, as `cuOccupancyMaxActiveBlocksPerMultiprocessor` says.

        `registers` is for each thread. `shared_bytes` is static and dynamic, without what the system reserves.
        """
        warps = divide_up(threads, WARP_SIZE)
        warps_per_file = _REGISTERS_PER_FILE // (WARP_SIZE * allocated_registers(max(registers, 1)))
        grain = 128 if self.architecture >= 80 else 256
        return min(
            self.blocks_per_multiprocessor,
            min(self.warps_per_multiprocessor, REGISTER_FILES * warps_per_file) // warps,
            self.shared_bytes_per_multiprocessor // round_up(max(shared_bytes + self.reserved_shared_bytes, 1), grain),
        )

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int, cluster: int | None) -> int:
        """How many blocks the whole chip holds. `cluster` counts the blocks of one, if the launch has clusters."""
        each = self.occupancy(threads, registers, shared_bytes)
        if cluster is None:
            return self.multiprocessors * each
        each = min(each, _CLUSTERED_BLOCKS_PER_MULTIPROCESSOR)
        return cluster * sum(
            size * each // cluster for size in self.groups or [self.multiprocessors] if size >= cluster
        )


def allocated_registers(registers: int) -> int:
    return round_up(registers, _REGISTER_GRAIN)


def most_registers(threads: int, blocks: int = 1) -> int:
    """What each thread can have, if a multiprocessor is to hold so many blocks."""
    warps_per_file = divide_up(divide_up(threads, WARP_SIZE) * blocks, REGISTER_FILES)
    registers = _REGISTERS_PER_FILE // (warps_per_file * WARP_SIZE)
    return min(registers - registers % _REGISTER_GRAIN, MOST_REGISTERS)


# No term of a V100 can have an exponent below -126, so it needs no floor for f32.
V100 = Chip("v100", 70, 80, 64, 32, 96 * 1024, TensorCore(4, 23, -126, -19, has_quad_pairs=True))
A100 = Chip("a100", 80, 108, 64, 32, 163 * 1024, TensorCore(8, 24, -132, -20))
ADA = Chip("ada", 89, 142, 48, 24, 99 * 1024, TensorCore(8, 24, -132, -20, mma_has_fp8=True))
H100 = Chip("h100", 90, 132, 64, 32, 227 * 1024, TensorCore(16, 25, -133, -21), (18, 18, *[16] * 5, 8, *[2] * 4))
B200 = Chip("b200", 100, 148, 64, 32, 227 * 1024, TensorCore(16, 25, -133, -21, kept_bits_fp8=25))
RTX5090 = Chip("rtx5090", 120, 170, 48, 24, 99 * 1024, replace(B200.tensor_core, mma_has_fp8=True))
CHIPS = {chip.name: chip for chip in [V100, A100, ADA, H100, B200, RTX5090]}


def chip_named(name: str) -> Chip:
    if (chip := CHIPS.get(str(name).lower())) is None:
        hint = did_you_mean(str(name), CHIPS) or f"the chips are {', '.join(CHIPS)}"
        raise LaunchError(f"there is no chip named {name!r}", limit="chip", hint=hint)
    return chip
