"""The GPUs that ptxemu can be."""

from dataclasses import dataclass

from ptxemu.errors import LaunchError, did_you_mean


@dataclass(frozen=True)
class Chip:
    name: str
    architecture: int
    """Its newest target: 90 for sm_90."""
    multiprocessors: int
    warps_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_bytes_per_block: int

    def resident_blocks(self, warps: int, shared_bytes: int) -> int:
        """How many blocks of a size can run at once, registers allowing. `shared_bytes` includes the reserved KiB."""
        by_shared_memory = (self.shared_bytes_per_block + 1024) // max(shared_bytes, 1)
        each = min(self.blocks_per_multiprocessor, self.warps_per_multiprocessor // warps, by_shared_memory)
        return self.multiprocessors * max(each, 1)


H100 = Chip("h100", 90, 132, 64, 32, 227 * 1024)
CHIPS = {chip.name: chip for chip in [H100]}


def chip_named(name: str) -> Chip:
    if (chip := CHIPS.get(str(name).lower())) is None:
        hint = did_you_mean(str(name), CHIPS) or f"the chips are {', '.join(CHIPS)}"
        raise LaunchError(f"there is no chip named {name!r}", limit="chip", hint=hint)
    return chip
