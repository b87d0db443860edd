"""The two sides of a conflict: who touched which byte."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxemu.jit import Host
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS, Space
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.state import LINE_BYTES, MERGED, WARP_BITS, Footprint, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Effect
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, spell_numbers
from ptxemu.runtime.locations import quote
from ptxemu.runtime.whereabouts import describe_address

NOUNS = {
    Effect.READ: "read",
    Effect.WRITE: "write",
    Effect.REWRITE: "write",
    Effect.UPDATE: "atomic",
    Effect.EXCHANGE: "atomic",
}


class Race(NamedTuple):
    """Copies of two accesses, with the lanes of each that take part, and the generic address of their line."""

    access: Host[Footprint]
    lanes: int
    other: Host[Footprint]
    other_lanes: int
    line: int
    kind: Conflict

    @classmethod
    def of(cls, touch: Host[Touch], lanes: int, earlier: Host[Footprint], earlier_lanes: int, kind: Conflict) -> Race:
        access, other = (Footprint.ctype.from_buffer_copy(each) for each in (touch.entry, earlier))
        first_line = touch.addresses[lanes_in(lanes)[0]] & -LINE_BYTES
        return cls(access, lanes, other, earlier_lanes, first_line + touch.line_offset, kind)

    @property
    def is_global(self) -> bool:
        return (self.line >> SLOT_BITS) != SHARED_SLOT

    @property
    def address(self) -> int:
        """Of the first byte that the first lane shares with the other access."""
        start = self.access.offsets[lanes_in(self.lanes)[0]]
        theirs = self.other.bytes >> start
        return int(self.line + start + max((theirs & -theirs).bit_length() - 1, 0))

    def reversed(self) -> Race:
        return Race(self.other, self.other_lanes, self.access, self.lanes, self.line, self.kind)

    def of_lane(self, lane: int) -> Race:
        start, end, other = self.access.offsets[lane], self.access.offsets[lane] + self.access.size, self.other
        overlapping = (each for each in lanes_in(self.other_lanes) if start - other.size < other.offsets[each] < end)
        return self._replace(lanes=1 << lane, other_lanes=sum(1 << each for each in overlapping))


def both_sides(execution: Execution, warp: Host[WarpState], race: Race) -> list[str]:
    place = describe_address(execution, warp, Space.GENERIC, race.address).text
    return [f"both touch {place}", other_side(execution, race.other, race.other_lanes)]


def other_side(execution: Execution, earlier: Host[Footprint], earlier_lanes: int) -> str:
    block, index = _block_id(execution, earlier.agent >> WARP_BITS), earlier.agent % (1 << WARP_BITS)
    who = f"block {block}, warp {index}, {spell_numbers('lane', lanes_in(earlier_lanes))}"
    who = "a block that has ended" if earlier.time == MERGED else who
    return f"the other {NOUNS[earlier.effect]} is by {who}, {quote(execution.program, earlier.pc)}"


def _block_id(execution: Execution, number: int) -> tuple[int, ...]:
    shape = np.array(execution.plan.cluster)
    index, rank = divmod(number, int(shape.prod()))
    corner = np.unravel_index(index, np.array(execution.configuration.grid) // shape, order="F")
    return tuple(map(int, shape * corner + np.unravel_index(rank, shape, order="F")))
