"""A record as one line of text, and back."""

import re
from collections.abc import Container
from typing import Any
from urllib.parse import quote, unquote

from ptxemu.model.state import ALL_LANES, WARP_SIZE
from ptxemu.observers.trace.records import Record
from ptxemu.observers.values import LARGEST_DECIMAL_BITS, fold, unfold

_HEAD = re.compile(r"(\d+) b(\d+),(\d+),(\d+) w(\d+) ([0-9a-f]{8}) L(\d+(?:@\S+)?) (.+)")
_ACCESS = re.compile(
    r"(\S+) (\w+) (\d+)B(?: lanes (\w{8}))? at (.+?)(?: wavefronts (\d+)/(\d+))?(?: sectors (\d+)/(\d+))?"
)
_JOIN = re.compile(r"(pop|push) L(\d+(?:@\S+)?) (\w{8})")
_COUNTS = "mbarrier", "in_flight"
_STACK_CHANGES = {"pop": "pops", "push": "pushes"}


def to_text(record: Record, lanes: int = ALL_LANES, bits: Container[str] = ()) -> str:
    """`lanes` is the trace's filter. The registers named in `bits` are in hexadecimal if they are large."""
    x, y, z = record["block"]
    mask = record["mask"]
    parts = [
        f"{record['step']} b{x},{y},{z} w{record['warp']} {mask:08x} {_place_text(record)} {record['instruction']}"
    ]
    for name in "taken", "active":
        if name in record:
            parts.append(f"{name} {record[name]:08x}")
    for name, values in record.get("registers", {}).items():
        values = values if (mask & lanes) == ALL_LANES else _present(values)
        is_large = name in bits and (values[0] > LARGEST_DECIMAL_BITS or max(values) > LARGEST_DECIMAL_BITS)
        parts.append(f"{name} = {fold(values, hexadecimal=is_large)}")
    for access in record.get("memory", ()):
        parts.append(_access_text(access, mask & lanes))
    for name in _COUNTS:
        if name in record:
            parts.append(" ".join([name, *(f"{key}={count}" for key, count in record[name].items())]))
    for word, name in _STACK_CHANGES.items():
        if name in record:
            parts += [f"{word} {_place_text(join)} {join['mask']:08x}" for join in record[name]]
    if "unfinished" in record:
        parts.append("unfinished")
    text = "; ".join(parts)
    return f"{text} // {record['source']}" if "source" in record else text


def from_text(line: str, lanes: int = ALL_LANES) -> Record:
    """The inverse of `to_text`. It raises ValueError if the line is not a record."""
    line, _, source = line.partition(" // ")
    head, *parts = line.split("; ")
    if not (match := _HEAD.fullmatch(head)):
        raise ValueError(head)
    step, x, y, z, warp, mask, place, instruction = match.groups()
    record: Record = {"step": int(step), "block": [int(x), int(y), int(z)], "warp": int(warp), **_place(place)}
    record |= {"instruction": instruction, "mask": int(mask, 16)}
    shown = record["mask"] & lanes
    for part in parts:
        word, _, rest = part.partition(" ")
        if rest.startswith("= "):
            record.setdefault("registers", {})[word] = _spread(rest[2:], shown)
        elif word in ("taken", "active"):
            record[word] = int(rest, 16)
        elif word in _COUNTS:
            record[word] = {key: int(count) for key, count in (each.split("=") for each in rest.split())}
        elif match := _JOIN.fullmatch(part):
            record.setdefault(_STACK_CHANGES[word], []).append({**_place(match[2]), "mask": int(match[3], 16)})
        elif match := _ACCESS.fullmatch(part):
            record.setdefault("memory", []).append(_access(match, shown))
        elif part == "unfinished":
            record[part] = True
        else:
            raise ValueError(part)
    return record | {"source": source} if source else record


def _place_text(record: Record) -> str:
    """A file's name is escaped as in a URL, so that it is one word."""
    return f"L{record['line']}" + (f"@{quote(record['file'], errors='replace')}" if "file" in record else "")


def _place(text: str) -> Record:
    number, _, file = text.partition("@")
    return {"line": int(number), "file": unquote(file)} if file else {"line": int(number)}


def _access_text(access: Record, shown: int) -> str:
    addresses = _present(access["addresses"])
    text = f"{access['space']} {access['use']} {access['bytes']}B"
    if len(addresses) != shown.bit_count():
        text += f" lanes {sum(1 << lane for lane, each in enumerate(access['addresses']) if each is not None):08x}"
    text += f" at {fold(addresses, hexadecimal=True)}"
    for cost in "wavefronts", "sectors":
        if cost in access:
            text += f" {cost} {access[cost]}/{access['ideal_' + cost]}"
    return text


def _access(match: re.Match[str], shown: int) -> Record:
    space, use, width, lanes, addresses, *costs = match.groups()
    access = {"space": space, "use": use, "bytes": int(width)}
    access["addresses"] = _spread(addresses, int(lanes, 16) if lanes else shown)
    names = "wavefronts", "ideal_wavefronts", "sectors", "ideal_sectors"
    return access | {name: int(cost) for name, cost in zip(names, costs, strict=True) if cost}


def _present(values: list[Any]) -> list[Any]:
    return [value for value in values if value is not None] if None in values else values


def _spread(text: str, lanes: int) -> list[Any]:
    values = iter(unfold(text, lanes.bit_count()))
    return [next(values) if (lanes >> lane) & 1 else None for lane in range(WARP_SIZE)]
