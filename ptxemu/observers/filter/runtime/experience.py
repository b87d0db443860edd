"""Whether the filter is worth trying, and what it has learnt of a kernel in earlier launches."""

from __future__ import annotations

import os

from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import lazy
from ptxemu.model.program import Program

# The filter has handlers of its own to compile, and may fail. For fewer steps than this it could not make up for that.
_STEPS_WORTH_IT = 1_000_000
# After a suspicion, the exact sanitizer does this many times the work that was lost before the filter tries again.
_PENALTY = 16
_ROUNDS_GUESSED = 16
_DEEPEST_GUESSED = 2
_BYTES_PER_STEP = 8  # However few its warps, a kernel probably goes through its arrays.


def filter_mode() -> str:
    """Forcing fusion forces the filter too, or else few sanitized launches would be fused."""
    default = "always" if os.environ.get("PTXEMU_FUSE") == "always" else "auto"
    if (mode := os.environ.get("PTXEMU_FILTER") or default) not in ("auto", "always", "never"):
        raise LaunchError(f"PTXEMU_FILTER is {mode!r}", hint="it can be auto, always or never")
    return mode


class Experience:
    """Get it by `Program.derived`. It decides only how long a launch takes, and never what is reported."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps_owed = _STEPS_WORTH_IT
        self.suspicion: str | None = None
        """Why the last filtered launch was not proved."""
        self.proofs = 0
        self.needs_stamps: set[int | None] = set()
        """The allocations, by their place among the launch's own, that it has used in more ways than one."""

    def is_worth_trying(self, warps: int, argument_bytes: int) -> bool:
        if self.suspicion or self._steps_owed <= 0:
            return self._steps_owed <= 0
        return self._steps_owed <= max(warps * self._steps_guessed, argument_bytes // _BYTES_PER_STEP)

    def note_exact_run(self, steps: int) -> None:
        self._steps_owed -= steps

    def note_proof(self) -> None:
        self._steps_owed, self.suspicion = 0, None
        self.proofs += 1

    def note_suspicion(self, reason: str, steps: int) -> None:
        self._steps_owed, self.suspicion = _PENALTY * max(steps, _STEPS_WORTH_IT), reason

    @lazy
    def _steps_guessed(self) -> int:
        """For one warp."""
        changes = [0] * (len(self._program.instructions) + 1)
        for pc, instruction in enumerate(self._program.instructions):
            for head in (target for target in instruction.targets if target <= pc):
                changes[head] += 1
                changes[pc + 1] -= 1
        steps = depth = 0
        for change in changes:
            depth += change
            steps += _ROUNDS_GUESSED ** min(depth, _DEEPEST_GUESSED)
        return steps
