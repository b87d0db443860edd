"""A launch's counts by line, and how they read on a terminal."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ptxemu.base.forks import lazy
from ptxemu.base.places import SourcePlace
from ptxemu.base.source import printable
from ptxemu.base.tables import in_columns
from ptxemu.model.program import PtxLine
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.banks import BANK_BYTES, BANKS, KINDS
from ptxemu.runtime.faults import spell_numbers

COUNTERS = (
    "warp_instructions",
    "thread_instructions",
    "branches",
    "divergent_branches",
    "bulk_copy_bytes",
    "wgmma_shared_bytes",
    "tcgen05_shared_bytes",
    "mbarrier_polls",
    "mbarrier_failed_polls",
    "unpriced_accesses",
    *(
        f"{memory}_{kind}_{measure}"
        for memory, unit in (("shared", "wavefronts"), ("global", "sectors"))
        for kind in KINDS
        for measure in ("requests", unit, f"{unit}_ideal")
    ),
)

_LINES_SHOWN = 40
_LINES_UNFOLDED = 8
_CONFLICTS_SHOWN = 3
_WIDEST_INSTRUCTION = 64


@dataclass(frozen=True)
class BankConflict:
    """One access to shared memory: `width` bytes at each lane's address, served `phase_lanes` lanes at a time."""

    block: tuple[int, int, int]
    warp: int
    addresses: dict[int, int]
    width: int
    phase_lanes: int
    wavefronts: int
    ideal: int

    def banks(self) -> dict[tuple[int, int], dict[int, list[int]]]:
        """For each phase and bank in use, the words that are asked of it, and by which lanes."""
        found: dict[tuple[int, int], dict[int, list[int]]] = defaultdict(dict)
        for lane, address in self.addresses.items():
            for word in range(address // BANK_BYTES, (address + self.width - 1) // BANK_BYTES + 1):
                found[lane // self.phase_lanes, word % BANKS].setdefault(word, []).append(lane)
        return dict(sorted(found.items()))

    def __str__(self) -> str:
        span, rows = max(self.width // BANK_BYTES, 1), []
        for (phase, bank), words in self.banks().items():
            if bank % span == 0:
                lanes = sorted(lane for users in words.values() for lane in users)
                where = spell_numbers("bank", range(bank, bank + span))
                where = f"phase {phase}, {where}" if self.phase_lanes < WARP_SIZE else where
                depth = f"{len(words)} address{'es' * (len(words) > 1)}"
                rows.append(f"{where:<{20 if self.phase_lanes < WARP_SIZE else 7}}  {depth:<12}  ")
                rows[-1] += spell_numbers("lane", lanes)
        return "\n".join(rows)

    def _repr_html_(self) -> str:
        return _inline("conflict.html", conflict=self)


class BankCell(NamedTuple):
    """A lane's word in a bank. `turn` counts from 1: the wavefront of its phase that serves it."""

    lane: int
    bank: int
    address: int
    turn: int


@dataclass(frozen=True)
class LineProfile:
    """What one line of PTX did. `counters` holds those that are not 0; `conflict` is its worst bank conflict.

    `file` is None unless the line is in a linked file other than the kernel's. `place` is what it was compiled from.
    With a `label`, it stands for all the lines of PTX from that place, and its `file` and `line` are the place's.
    """

    line: int
    instruction: str
    source: str | None
    counters: dict[str, int]
    conflict: BankConflict | None
    file: str | None = None
    place: SourcePlace | None = None
    label: str | None = None

    @property
    def executions(self) -> int:
        return self.counters["warp_instructions"]

    @property
    def occupancy(self) -> float:
        """The share of a warp's lanes that took part, from 0 to 1."""
        return self.counters.get("thread_instructions", 0) / (WARP_SIZE * self.executions)

    @property
    def divergent_branches(self) -> int:
        return self.counters.get("divergent_branches", 0)

    @property
    def wavefronts(self) -> int:
        return total(self.counters, "wavefronts")

    @property
    def ideal_wavefronts(self) -> int:
        return total(self.counters, "wavefronts_ideal")

    @property
    def sectors(self) -> int:
        return total(self.counters, "sectors")

    @property
    def ideal_sectors(self) -> int:
        return total(self.counters, "sectors_ideal")

    @property
    def remark(self) -> str:
        """What its columns leave out, and the line that it was compiled from."""
        remarks = [*_asynchronous_work(self.counters), *_unpriced_work(self.counters)]
        return "; ".join([*remarks, self.source] if self.source and not self.label else remarks)

    @property
    def waste(self) -> int:
        """Wavefronts and sectors beyond the ideal, and divergent branches."""
        return self.wavefronts - self.ideal_wavefronts + self.sectors - self.ideal_sectors + self.divergent_branches


class Profile(Mapping[int | str, LineProfile]):
    """The lines that ran, by number. They iterate worst first, and `str` gives the table that `--profile` prints."""

    def __init__(self, lines: Iterable[LineProfile], *, source_leads: bool = False) -> None:
        self._lines = {key_of(each): each for each in sorted(lines, key=_badness, reverse=True)}
        self._source_leads = source_leads

    @lazy
    def by_source(self) -> Profile:
        """A row for each line of CUDA C++ or Python, and for each chain of calls that it was reached by."""
        return Profile(_by_site(self.values()))

    @property
    def as_written(self) -> Profile:
        """By the lines that the user wrote: of source code if that was compiled for this launch, and else of PTX."""
        return self.by_source if self._source_leads else self

    def __getitem__(self, line: int | str) -> LineProfile:
        return self._lines[line]

    def __iter__(self) -> Iterator[int | str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def counters(self) -> dict[str, int]:
        """The totals over all lines."""
        return {name: sum(each.counters.get(name, 0) for each in self.values()) for name in COUNTERS}

    def __repr__(self) -> str:
        return f"<ptxemu profile of {len(self)} lines>"

    def _repr_html_(self) -> str:
        lines = list(self.as_written.values())
        first, rest = lines[:_LINES_UNFOLDED], lines[_LINES_UNFOLDED:]
        conflicts = [each for each in lines if each.conflict][:_CONFLICTS_SHOWN]
        return _inline("profile.html", summary=summary(self.counters), first=first, rest=rest, conflicts=conflicts)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        lines = list(self.as_written.values())
        shown = lines[: max(_LINES_SHOWN, sum(each.waste > 0 for each in lines))]
        paragraphs = ["\n".join(summary(self.counters)), _table(shown)]
        if rest := len(lines) - len(shown):
            paragraphs[-1] += f"\n... and {rest} more line{'s' * (rest > 1)} with no waste; `--report` has them all"
        conflicts = [(title_of(each), each.conflict) for each in lines if each.conflict]
        for line, conflict in conflicts[:_CONFLICTS_SHOWN]:
            paragraphs.append(
                f"{line}, at its worst (block {conflict.block}, warp {conflict.warp}), "
                f"takes {conflict.wavefronts} wavefronts where {conflict.ideal} would do:\n  "
                + str(conflict).replace("\n", "\n  ")
            )
        if len(conflicts) > _CONFLICTS_SHOWN:
            paragraphs.append(f"`--report` draws the conflicts of all {len(conflicts)} lines.")
        return "\n\n".join(paragraphs)


class KernelProfile(NamedTuple):
    """The sum of some `launches` of a kernel, whose PTX is `file`."""

    name: str
    file: str
    launches: int
    profile: Profile


def sum_of(profiles: Sequence[Profile]) -> Profile:
    """Of launches of one kernel."""
    alike = defaultdict(list)
    for key, line in (item for profile in profiles for item in profile.items()):
        alike[key].append(line)
    return Profile(map(added_up, alike.values()), source_leads=any(each.as_written is not each for each in profiles))


def added_up(lines: Sequence[LineProfile]) -> LineProfile:
    """The first, with the counts of all and the worst of their conflicts."""
    counters: Counter[str] = Counter()
    for line in lines:
        counters.update(line.counters)
    conflicts = filter(None, (line.conflict for line in lines))
    worst = max(conflicts, key=lambda each: each.wavefronts - each.ideal, default=None)
    return replace(lines[0], counters=dict(counters), conflict=worst)


def key_of(counts: LineProfile) -> int | str:
    return counts.label or PtxLine(counts.line, counts.file).key


def title_of(counts: LineProfile) -> str:
    """To begin a sentence."""
    return printable(counts.label or f"Line {key_of(counts)}")


def description_of(counts: LineProfile) -> str:
    """What a row of the table says of its code. One for source code gives its place, and the text of its call."""
    if not counts.label:
        text = _clipped(counts.instruction)
    elif not (place := counts.place):
        text = "(code that the compiler gives no line)"
    else:
        calls = [*(_clipped(each.quoted) for each in place.calls[:1]), *map(str, place.calls[1:])]
        text = "  from ".join([_clipped(place.quoted), *calls])
    return f"{text}  // {counts.remark}" if counts.remark else text


def cells_of(conflict: BankConflict) -> list[BankCell]:
    return [
        BankCell(lane, bank, word * BANK_BYTES, turn)
        for (_, bank), words in conflict.banks().items()
        for turn, (word, lanes) in enumerate(words.items(), 1)
        for lane in lanes
    ]


TEMPLATE_NAMES = {each.__name__: each for each in (key_of, title_of, description_of, cells_of)} | {
    "WARP_SIZE": WARP_SIZE,
    "BANKS": BANKS,
}
"""What `templates/profile_parts.html` uses."""


def _inline(template: str, **context: Any) -> str:
    from ptxemu.base.markup import inline

    return inline(template, **context, **TEMPLATE_NAMES)


def _by_site(lines: Iterable[LineProfile]) -> Iterator[LineProfile]:
    sites = defaultdict(list)
    for line in lines:
        sites[line.place.site if line.place else ()].append(line)
    # Files of one name, in different folders, need their paths.
    paths = {each.file for site in sites for each in site}
    spell = os.path.basename if len(set(map(os.path.basename, paths))) == len(paths) else str
    for site, alike in sites.items():
        label = " from ".join(f"{spell(file)}:{line}" for file, line in site) or "no line"
        file, number = site[0] if site else (None, 0)
        yield replace(added_up(alike), file=file, line=number, label=label)


def _clipped(text: str) -> str:
    return text if len(text) <= _WIDEST_INSTRUCTION else text[: _WIDEST_INSTRUCTION - 3] + "..."


def total(counters: Mapping[str, int], measure: str) -> int:
    """The sum over loads, stores, atomics and copies."""
    return sum(count for name, count in counters.items() if name.endswith(measure))


def summary(counters: Mapping[str, int]) -> Iterator[str]:
    steps = counters["warp_instructions"]
    occupancy = counters["thread_instructions"] / (WARP_SIZE * steps or 1)
    yield f"{steps:,} warp instructions, with {occupancy:.0%} of their lanes in use"
    if counters["branches"]:
        yield f"{counters['divergent_branches']:,} of {counters['branches']:,} branches diverged"
    for memory, unit in ("shared", "wavefronts"), ("global", "sectors"):
        for kind in KINDS:
            if requests := counters[f"{memory}_{kind}_requests"]:
                cost, ideal = counters[f"{memory}_{kind}_{unit}"], counters[f"{memory}_{kind}_{unit}_ideal"]
                each = f"{cost / requests:.3g} an access"
                yield f"{memory} {kind}: {requests:,} accesses, {cost:,} {unit} ({each}), ideally {ideal:,}"
    yield from _asynchronous_work(counters)
    yield from _unpriced_work(counters)


def _unpriced_work(counters: Mapping[str, int]) -> Iterator[str]:
    if accesses := counters.get("unpriced_accesses"):
        yield f"{accesses:,} not priced: accesses by `wmma`, textures or surfaces"


def _asynchronous_work(counters: Mapping[str, int]) -> Iterator[str]:
    if moved := counters.get("bulk_copy_bytes"):
        yield f"{moved:,} bytes copied in bulk"
    for reader in "wgmma", "tcgen05":
        if read := counters.get(f"{reader}_shared_bytes"):
            yield f"{read:,} bytes of shared memory read by {reader}"
    if polls := counters.get("mbarrier_polls"):
        yield f"{counters.get('mbarrier_failed_polls', 0):,} of {polls:,} mbarrier polls failed"


def _badness(line: LineProfile) -> tuple[float, ...]:
    traffic = line.wavefronts + line.sectors + any(_asynchronous_work(line.counters)) * line.executions
    return line.waste, traffic, line.executions * (1 - line.occupancy), line.executions


def _table(lines: list[LineProfile]) -> str:
    rows = [["line", "runs", "lanes", "diverged", "wavefronts/ideal", "sectors/ideal", "instruction"]]
    for each in lines:
        rows.append(
            [
                printable(str(key_of(each))),
                f"{each.executions:,}",
                f"{each.occupancy:.0%}",
                f"{each.divergent_branches:,}" if "branches" in each.counters else "",
                f"{each.wavefronts:,}/{each.ideal_wavefronts:,}" if each.wavefronts else "",
                f"{each.sectors:,}/{each.ideal_sectors:,}" if each.sectors else "",
                description_of(each),
            ]
        )
    if any(each.label for each in lines):
        rows = [["instructions", *rows[0][2:-1], "source"], *(row[1:] for row in rows[1:])]
    return in_columns(rows, ">" * (len(rows[0]) - 1) + "<")
