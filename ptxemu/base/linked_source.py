"""The text of a module that is linked from several files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.base.source import KernelNames, Source


@dataclass(frozen=True, kw_only=True)
class LinkedSource(Source):
    """The files that make one module. Its own name and text are the first's, where launch comments stand."""

    units: tuple[Source, ...]

    @classmethod
    def of(cls, sources: Iterable[Source]) -> LinkedSource:
        units: dict[str, Source] = {}
        for number, unit in enumerate(few_enough(unit for source in sources for unit in source.for_linking()), 1):
            # Every text that has no file is called the same, and messages must tell them apart.
            name = f"{unit.name} ({number})" if unit.name in units else unit.name
            units[name] = unit if name == unit.name else replace(unit, name=name)
        entries: dict[str, KernelNames] = {}
        for entry in (entry for unit in units.values() for entry in unit.entries):
            is_taken = entries.setdefault(entry.name, entry).symbol != entry.symbol
            if is_taken:
                entries[entry.symbol] = entry._replace(name=entry.symbol)
        first = next(iter(units.values()))
        warnings = tuple(
            warning if unit.original else f"{unit.name}: warning: {warning}"  # A compiler's name their own place.
            for unit in units.values()
            for warning in unit.warnings
        )
        return cls(
            first.name, first.text, warnings, first.written, tuple(entries.values()), units=tuple(units.values())
        )

    def for_linking(self) -> Sequence[Source]:
        return self.units

    def for_architecture(self, architecture: int) -> Source:
        return self._with([unit.for_architecture(architecture) for unit in self.units])

    def find_kernel(self, name: str) -> tuple[Source, str] | None:
        """The first unit that has it. If none has, the first complaint is raised."""
        complaints = []
        for unit in self.units:
            try:
                found = unit.find_kernel(name)
            except LaunchError as error:
                complaints.append(error)
                continue
            if found:
                return self._with([found[0] if each is unit else each for each in self.units]), found[1]
        if complaints:
            raise complaints[0]
        return None

    def _with(self, units: Sequence[Source]) -> Source:
        return self if tuple(units) == self.units else LinkedSource.of(units)


def few_enough(units: Iterable[Source]) -> list[Source]:
    """They are counted as they come, since a small image can unpack to very many."""
    taken, size = [], 0
    for unit in units:
        taken.append(unit)
        if len(taken) > limits.MAX_LINKED_FILES:
            raise AssemblyError(f"there are more files to link than the limit of {limits.MAX_LINKED_FILES}")
        if (size := size + len(unit.text)) > limits.MAX_LINKED_BYTES:
            raise AssemblyError(f"the files to link are larger than the limit of {limits.MAX_LINKED_BYTES >> 20} MiB")
    return taken
