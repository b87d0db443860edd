"""Finds the first step at which two traces part."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, HALF_SLOT, REGION_ROWS, SLOT_BITS
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.trace.records import Record
from ptxemu.observers.values import spell
from ptxemu.runtime.faults import spell_numbers

_CONTEXT = 3


@dataclass(frozen=True)
class Parting:
    """After `agreed` records, of which `before` are the last. `first` or `second` is None if that trace has ended."""

    agreed: int
    before: list[Record]
    first: Record | None
    second: Record | None

    def differences(self) -> Iterator[str]:
        """What differs between two records of one place in the kernel."""
        first, second = self.first or {}, self.second or {}
        if moved := [key for key in ("block", "warp", "file", "line") if first.get(key) != second.get(key)]:
            yield f"the {moved[0]} differs"
            return
        if first.get("instruction") != second.get("instruction"):
            yield "the instruction differs"
        if lanes := [lane for lane in range(WARP_SIZE) if ((first["mask"] ^ second["mask"]) >> lane) & 1]:
            yield f"the mask differs in {spell_numbers('lane', lanes)}"
            return
        ours, theirs = _by_lane(first), _by_lane(second)
        for name in filter(theirs.__contains__, ours):
            pairs = list(zip(ours[name], theirs[name], strict=False))
            if lanes := [lane for lane, (a, b) in enumerate(pairs) if _encoded(a) != _encoded(b)]:
                a, b = (spell([value], hexadecimal=name.startswith("the"))[0] for value in pairs[lanes[0]])
                yield f"{name} differs in {spell_numbers('lane', lanes)}: lane {lanes[0]} has {a} against {b}"


def compare(first: Iterator[Record], second: Iterator[Record]) -> Parting:
    """Each starts with its header. Alike traces part where both end."""
    translation = _Translation(next(first), next(second))
    before: deque[Record] = deque(maxlen=_CONTEXT)
    agreed = 0
    for ours, theirs in itertools.zip_longest(first, second):
        if ours and theirs and not _alike(ours, theirs):
            theirs = translation.aligned(ours, theirs)
        if not ours or not theirs or not _alike(ours, theirs):
            return Parting(agreed, list(before), ours, theirs)
        before.append(ours)
        agreed += 1
    return Parting(agreed, list(before), None, None)


class _Translation:
    """Two launches may have their arrays in different slots, and then their pointers differ and mean the same."""

    def __init__(self, our_header: Record, their_header: Record) -> None:
        self._ours, self._theirs = (_places(each.get("slots")) for each in (our_header, their_header))

    def aligned(self, ours: Any, theirs: Any) -> Any:
        """`theirs`, with our pointer wherever it has one to the same place."""
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return {key: self.aligned(ours.get(key), value) for key, value in theirs.items()}
        if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            return list(map(self.aligned, ours, theirs))
        if type(ours) is int and type(theirs) is int and (place := self._ours(ours)) and place == self._theirs(theirs):
            return ours
        return theirs


def _places(listed: object) -> Callable[[int], tuple[int, int] | None]:
    """From an address to the rank of its allocation and an offset. Blocks of `malloc` follow the `listed` slots."""
    slots = [slot for slot in listed if type(slot) is int] if isinstance(listed, list) else []
    ranks, last = {slot: rank for rank, slot in enumerate(slots)}, max(slots, default=FIRST_GLOBAL_SLOT - 1)

    def place(address: int) -> tuple[int, int] | None:
        slot = (address + HALF_SLOT) >> SLOT_BITS
        if slot not in ranks and not last < slot < last + REGION_ROWS:
            return None
        return ranks.get(slot, len(slots) + slot - last - 1), address - (slot << SLOT_BITS)

    return place


def _alike(ours: Record, theirs: Record) -> bool:
    """`source` depends on the files that were at hand, so it is ignored."""
    return _encoded(ours | {"source": None}) == _encoded(theirs | {"source": None})


def _encoded(value: Any) -> bytes:
    """Unlike `==`, this tells 0.0 from -0.0."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _by_lane(record: Record) -> dict[str, list[Any]]:
    addresses = {f"the address of the {each['use']}": each["addresses"] for each in record.get("memory", ())}
    return addresses | dict(record.get("registers", {}))
