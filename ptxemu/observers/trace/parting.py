"""Finds the first step at which two traces part."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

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


def compare(first: Iterable[Record], second: Iterable[Record]) -> Parting:
    """Alike traces part where both end. `source` depends on the files that were at hand, so it is ignored."""
    before: deque[Record] = deque(maxlen=_CONTEXT)
    agreed = 0
    for ours, theirs in itertools.zip_longest(first, second):
        if not ours or not theirs or _encoded(ours | {"source": None}) != _encoded(theirs | {"source": None}):
            return Parting(agreed, list(before), ours, theirs)
        before.append(ours)
        agreed += 1
    return Parting(agreed, list(before), None, None)


def _encoded(value: Any) -> bytes:
    """Unlike `==`, this tells 0.0 from -0.0."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _by_lane(record: Record) -> dict[str, list[Any]]:
    addresses = {f"the address of the {each['use']}": each["addresses"] for each in record.get("memory", ())}
    return addresses | dict(record.get("registers", {}))
