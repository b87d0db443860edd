"""The GPUs that ptxemu can be."""

from dataclasses import dataclass

from ptxemu.base.errors import LaunchError, did_you_mean


@dataclass(frozen=True)
class TensorCore:
    """How a generation adds floating-point products. `docs/tensor-cores.md` explains the terms."""

    block: int
    """How many 16-bit products one step adds: half as many of tf32, and twice as many of fp8."""
    kept_bits: int
    lowest_exponent_f32: int
    lowest_exponent_f16: int
    kept_bits_fp8: int = 13
    mma_has_fp8: bool = False
    """Otherwise only `wgmma` has, and `mma` widens fp8 to f16."""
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

    def resident_blocks(self, warps: int, shared_bytes: int) -> int:
        """How many blocks of a size can run at once, registers allowing. `shared_bytes` includes the reserved KiB."""
        by_shared_memory = (self.shared_bytes_per_block + 1024) // max(shared_bytes, 1)
        each = min(self.blocks_per_multiprocessor, self.warps_per_multiprocessor // warps, by_shared_memory)
        return self.multiprocessors * max(each, 1)


# No term of a V100 can have an exponent below -126, so it needs no floor for f32.
V100 = Chip("v100", 70, 80, 64, 32, 96 * 1024, TensorCore(4, 23, -126, -19, has_quad_pairs=True))
A100 = Chip("a100", 80, 108, 64, 32, 163 * 1024, TensorCore(8, 24, -132, -20))
ADA = Chip("ada", 89, 142, 48, 24, 99 * 1024, TensorCore(8, 24, -132, -20, mma_has_fp8=True))
H100 = Chip("h100", 90, 132, 64, 32, 227 * 1024, TensorCore(16, 25, -133, -21))
B200 = Chip("b200", 100, 148, 64, 32, 227 * 1024, TensorCore(16, 25, -133, -21))
CHIPS = {chip.name: chip for chip in [V100, A100, ADA, H100, B200]}


def chip_named(name: str) -> Chip:
    if (chip := CHIPS.get(str(name).lower())) is None:
        hint = did_you_mean(str(name), CHIPS) or f"the chips are {', '.join(CHIPS)}"
        raise LaunchError(f"there is no chip named {name!r}", limit="chip", hint=hint)
    return chip
