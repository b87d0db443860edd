"""Finds the first step at which two traces do different things. Lines and names may differ before that."""

from __future__ import annotations

import functools
import itertools
import re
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
_PLACE = {"step": None, "line": None, "file": None, "source": None, "instruction": None}
_INSTRUCTION = re.compile(r"(?:@\S+ )?(\S*) ?(.*)", re.DOTALL)
_WORD = re.compile(r"[\w%$.]+|[^\w\s%$.]")
_JUMPS = "bra", "brx", "call"


@dataclass(frozen=True)
class Parting:
    """After `agreed` records, of which `before` are the last. `first` or `second` is None if that trace has ended."""

    agreed: int
    before: list[Record]
    first: Record | None
    second: Record | None

    def differences(self) -> Iterator[str]:
        """What differs between the two records."""
        first, second = self.first or {}, self.second or {}
        if moved := [key for key in ("block", "warp") if first.get(key) != second.get(key)]:
            yield f"the {moved[0]} differs"
            return
        if _opcode(first) != _opcode(second):
            yield "the instruction differs"
        elif _effects(first, first) == _effects(second, first):
            yield "the operands differ"
        if lanes := [lane for lane in range(WARP_SIZE) if ((first["mask"] ^ second["mask"]) >> lane) & 1]:
            yield f"the mask differs in {spell_numbers('lane', lanes)}"
            return
        ours, theirs = _by_lane(first), _by_lane(second | {"registers": _renamed(second, first)})
        for name in filter(theirs.__contains__, ours):
            pairs = list(zip(ours[name], theirs[name], strict=False))
            if lanes := [lane for lane, (a, b) in enumerate(pairs) if _encoded(a) != _encoded(b)]:
                a, b = (spell([value], hexadecimal=name.startswith("the"))[0] for value in pairs[lanes[0]])
                yield f"{name} differs in {spell_numbers('lane', lanes)}: lane {lanes[0]} has {a} against {b}"


def compare(first: Iterator[Record], second: Iterator[Record]) -> Parting:
    """Each starts with its header. Alike traces part where both end."""
    translation = _Translation(next(first), next(second))
    before: deque[Record] = deque(maxlen=_CONTEXT)
    agreed, names = 0, _Names()
    for ours, theirs in itertools.zip_longest(first, second):
        if not ours or not theirs:
            return Parting(agreed, list(before), ours, theirs)
        is_alike = _effects(ours, ours) == _effects(theirs, ours)
        if not is_alike:
            theirs = translation.aligned(ours, theirs)
            is_alike = _effects(ours, ours) == _effects(theirs, ours)
        if not is_alike or not names.agree(ours, theirs):
            return Parting(agreed, list(before), ours, theirs)
        before.append(ours)
        agreed += 1
    return Parting(agreed, list(before), None, None)


class _Names:
    """A record does not show what a store stores. So there the operands must be ones that were written at one step."""

    def __init__(self) -> None:
        self._pairs: set[tuple[str, str]] = set()
        self._written: tuple[set[str], set[str]] = set(), set()

    def agree(self, ours: Record, theirs: Record) -> bool:
        if _opcode(ours) != _opcode(theirs):
            return False
        shows_all = "registers" in ours and "memory" not in ours
        if not shows_all and _opcode(ours).partition(".")[0] not in _JUMPS:
            pairs = itertools.zip_longest(_sources(ours), _sources(theirs), fillvalue="")
            if not all(self._correspond(*pair) for pair in pairs):
                return False
        for pair in zip(ours.get("registers", ()), _renamed(ours, theirs), strict=True):
            self._pairs.add(pair)
            for written, name in zip(self._written, pair, strict=True):
                written.add(name)
        return True

    def _correspond(self, ours: str, theirs: str) -> bool:
        is_unwritten = ours not in self._written[0] and theirs not in self._written[1]
        return (ours, theirs) in self._pairs or (ours == theirs and is_unwritten)


class _Translation:
    """Two launches may have their arrays in different slots, and then their pointers differ and mean the same."""

    def __init__(self, our_header: Record, their_header: Record) -> None:
        self._ours, self._theirs = (_places(each.get("slots")) for each in (our_header, their_header))

    def aligned(self, ours: Any, theirs: Any) -> Any:
        """`theirs`, with our pointer wherever it has one to the same place."""
        if isinstance(ours, dict) and isinstance(theirs, dict):
            if "registers" in theirs:
                theirs = theirs | {"registers": self._aligned_registers(ours, theirs)}
            return {key: self.aligned(ours.get(key), value) for key, value in theirs.items()}
        if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            return list(map(self.aligned, ours, theirs))
        if type(ours) is int and type(theirs) is int and (place := self._ours(ours)) and place == self._theirs(theirs):
            return ours
        return theirs

    def _aligned_registers(self, ours: Record, theirs: Record) -> dict[str, Any]:
        """They may have other names."""
        aligned: dict[str, Any] = self.aligned(_renamed(ours, theirs), theirs["registers"])
        return aligned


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


def _effects(record: Record, like: Record) -> bytes:
    """All that a step did, with its registers under the names that they have in `like`."""
    effects = record | _PLACE | {"registers": _renamed(record, like)}
    for name in {"pushes", "pops"} & record.keys():
        effects[name] = [join["mask"] for join in record[name]]
    return _encoded(effects)


def _renamed(record: Record, like: Record) -> dict[str, Any]:
    registers, names = record.get("registers", {}), like.get("registers", {})
    return dict(zip(names, registers.values(), strict=True) if len(names) == len(registers) else registers.items())


def _opcode(record: Record) -> str:
    return _parts(str(record.get("instruction")))[0]


def _sources(record: Record) -> list[str]:
    """The words of its operands, but for its results and the addresses that it shows."""
    operands = _parts(str(record.get("instruction")))[1]
    if "registers" in record:
        operands = re.sub(r"^(\{.*?\}|[^,]*)", "", operands)
    return _WORD.findall(re.sub(r"\[[^],]*\]", "", operands) if "memory" in record else operands)


@functools.lru_cache(1 << 12)
def _parts(instruction: str) -> tuple[str, str]:
    """Its opcode with its modifiers, and its operands. What a guard does is in the mask."""
    match = _INSTRUCTION.fullmatch(instruction)
    return (match[1], match[2]) if match else (instruction, "")


def _encoded(value: Any) -> bytes:
    """Unlike `==`, this tells 0.0 from -0.0."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _by_lane(record: Record) -> dict[str, list[Any]]:
    addresses = {f"the address of the {each['use']}": each["addresses"] for each in record.get("memory", ())}
    return addresses | dict(record.get("registers", {}))
