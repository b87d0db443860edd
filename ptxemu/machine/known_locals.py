"""What fused code knows of local memory while it is being emitted."""

from collections.abc import Mapping
from dataclasses import dataclass

from ptxemu.jit import Type, Value
from ptxemu.machine.lanes import Lanes


@dataclass
class KnownLocals:
    """The memory is interleaved, and `size` bytes for each lane. Without variables, it holds only arguments.

    `values` is what was last stored at some addresses, so that an argument stays uniform or affine across its call.
    Once `is_told` of an instruction's writes, it has all of them.
    """

    size: int
    has_variables: bool
    values: Mapping[int, Lanes]
    is_told: bool = False

    def holds(self, at: int, size: int) -> bool:
        return 0 <= at < self.size and at % size == 0

    def recall(self, at: Value, type: Type, count: int) -> list[Lanes] | None:
        if at.literal is None or not self.holds(int(at.literal), type.size * count):
            return None
        found = [self.values.get(int(at.literal) + index * type.size) for index in range(count)]
        values = [each.view(type) for each in found if each is not None and each.type.bits == type.bits]
        return values if len(values) == count else None

    def within(self, start: int, size: int) -> dict[int, Lanes]:
        """By their offsets from `start`."""
        return {at - start: each for at, each in self.values.items() if start <= at <= start + size - each.type.size}

    def note(self, at: Value, size: int, values: Mapping[int, Lanes]) -> None:
        """A range has been written. `values` are those known to be in it, by their offsets."""
        self.is_told = True
        if at.literal is None:
            self.values = {}
            return
        start = int(at.literal)
        kept = {old: each for old, each in self.values.items() if not start - each.type.size < old < start + size}
        self.values = kept | {start + offset: value for offset, value in values.items()}
