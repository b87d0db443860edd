"""A function's instructions while they are linked, and how steps are put in among them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate
from typing import NamedTuple

from ptxemu.assembler.binding import hidden_instruction
from ptxemu.model.program import Instruction


class Code(NamedTuple):
    """The instructions are copies, which may be changed. `labels` has the pc of each that has a name."""

    instructions: list[Instruction]
    labels: list[tuple[str, int]]

    def spliced(self, groups: Sequence[Sequence[Instruction]], start: int = 0) -> tuple[Code, list[int]]:
        """Put a group in the place of each instruction, and mend the branches. Also returns where each group starts."""
        starts = list(accumulate(map(len, groups), initial=start))
        instructions = [each for group in groups for each in group]
        for each in instructions:
            if targets := each.targets:
                each.targets = [starts[index] for index in targets]
        return Code(instructions, self.labels_at(starts)), starts

    def with_step_before(self, chosen: Container[Instruction], name: str, start: int = 0) -> tuple[Code, list[int]]:
        """A branch to a chosen instruction now goes to its hidden step."""
        groups = [
            [hidden_instruction(name, [], each.at, each.origin), each] if each in chosen else [each]
            for each in self.instructions
        ]
        return self.spliced(groups, start)

    def labels_at(self, new_pcs: Sequence[int]) -> list[tuple[str, int]]:
        return [(name, new_pcs[pc]) for name, pc in self.labels]
