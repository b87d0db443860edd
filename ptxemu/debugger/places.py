"""From what a user types to places in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ptxemu.base.demangling import variable_name
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.debugger.variables.debug_info import DebugInfo, is_declared_in
from ptxemu.harness.comparison.closeness import is_number
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES
from ptxemu.launch.cpp_types import parse_type
from ptxemu.model.spaces import PARAM_SLOT, SLOT_BITS, Space, to_generic
from ptxemu.model.state import Frame

if TYPE_CHECKING:
    from ptxemu.debugger.warps import WarpView
    from ptxemu.launch.compilation import Executable
    from ptxemu.runtime.execution import Execution

_NUMBER = r"(?:0[xX][\da-fA-F]{1,20}|\d{1,20})"
_ADDRESS = re.compile(rf"[*&]?(?:(\w+):)?([\w$%.]+)(?:\[({_NUMBER})\])?(?:([+-])({_NUMBER}))?")
_WORD = np.dtype(np.uint32)


def integer(text: str) -> int:
    if not re.fullmatch(_NUMBER, text):
        raise LaunchError(f"expected a number, not `{text}`")
    return int(text, 16 if "x" in text.lower() else 10)


class Place(NamedTuple):
    """Memory at a generic address: its likely type, and how many bytes the name stands for, if that is known.

    It `is_argument` if a parameter points to it, and `is_typed` if its type is more than a guess.
    """

    address: int
    dtype: np.dtype[Any] = _WORD
    size: int | None = None
    is_typed: bool = False
    is_argument: bool = False


def memory_names(info: DebugInfo, execution: Execution, warp: WarpView | None, pc: int, frame: int) -> dict[str, Place]:
    """Variables, and parameters. One that points to an array stands for the array."""
    executable, program = info.executable, execution.program
    function, names = program.function_at(pc), {}
    types = {each.name: each.type for each in executable.assembly.variables if 8 < each.type.bits <= 64}

    def add(name: str, space: Space, address: int, size: int) -> None:
        names[name] = _place(to_generic(space, address), dtype_of(types[name]) if name in types else None, size)

    own = warp.shared_base if warp else 0
    for variable in executable.assembly.variables:
        if variable.space in (Space.GLOBAL, Space.CONST):
            add(variable.name, variable.space, executable.compilation.placement.address(variable), variable.size)
        elif variable.space is Space.SHARED and variable.is_extern:
            size = execution.configuration.dynamic_shared_bytes
            add(variable.name, Space.SHARED, own + program.dynamic_shared_offset, size)
    for placed in program.shared_variables:
        add(placed.name, Space.SHARED, own + placed.offset, placed.size)
    base = max(Frame.host(frame).locals) if warp and frame != warp.state.kernel_frame else 0
    for placed in function.local_variables:
        add(placed.name, Space.LOCAL, base + placed.offset, placed.size)
    # A private name means what it does in the file of the code at hand.
    unit = next((each for each in executable.assembly.units if each.source is function.source), None)
    renamed = {name: each.name for name, each in unit.names.items() if each.name != name} if unit else {}
    names |= {name: names[unique] for name, unique in renamed.items() if unique in names}
    names = _by_source_name(names, function.name) | names | _parameters(executable, execution)
    return names | {alias: names[name] for alias, name in info.aliases.items()}


def _by_source_name(names: Mapping[str, Place], function: str) -> dict[str, Place]:
    """Of namesakes, the function's own has the name. If it has none, then none has."""
    symbols: dict[str, list[str]] = {}
    for symbol in names:
        symbols.setdefault(variable_name(symbol), []).append(symbol)
    meant = {
        name: [each for each in alike if is_declared_in(each, function)] or alike for name, alike in symbols.items()
    }
    return {name: names[alike[0]] for name, alike in meant.items() if len(alike) == 1}


def _parameters(executable: Executable, execution: Execution) -> dict[str, Place]:
    names, packed = {}, execution.memory.allocations[PARAM_SLOT].contents
    for each in executable.parameters:
        own = _scalar_behind(each.cpp_type, 0) or (None if each.is_array else dtype_of(TYPES[each.type]))
        names[each.name] = _place(to_generic(Space.PARAM, each.offset), own, each.size)
        pointer = int.from_bytes(packed[each.offset : each.offset + each.size].tobytes(), "little")
        slot, offset = divmod(pointer, 1 << SLOT_BITS)
        if each.size == 8 and (allocation := execution.memory.find(slot)):
            held = _scalar_behind(each.cpp_type, 1) or allocation.dtype
            place = _place(pointer, held if held and is_number(held) else None, allocation.size - offset)
            names[each.name] = place._replace(is_argument=True)
    return names


def _scalar_behind(cpp_type: str | None, pointers: int) -> np.dtype[Any] | None:
    """None unless the type is a scalar behind just so many pointers."""
    declared = parse_type(cpp_type) if cpp_type else None
    return dtype_of(TYPES[declared.scalar]) if declared and declared.scalar and declared.depth == pointers else None


def _place(address: int, dtype: np.dtype[Any] | None, size: int) -> Place:
    return Place(address, _WORD if dtype is None else dtype, size, is_typed=dtype is not None)


def without_offset(text: str) -> tuple[str, int]:
    """An address, and the `+BYTES` or `-BYTES` at its end."""
    if match := re.fullmatch(rf"(.*[\w\])])\s*([+-])\s*({_NUMBER})\s*", text):
        return match[1], integer(match[3]) * (-1 if match[2] == "-" else 1)
    return text.strip(), 0


def base_of(text: str) -> str | None:
    """The BASE of an address that is of the form which `find_memory` takes."""
    match = _ADDRESS.fullmatch(text.replace(" ", ""))
    return match[2] if match else None


def find_memory(
    text: str, names: Mapping[str, Place], register: Callable[[str], tuple[int, int]], dtype: np.dtype[Any] | None
) -> Place:
    """`[SPACE:]BASE[[INDEX]][+BYTES]`. `register(name)` gives a register's value and its width in bytes."""
    match = _ADDRESS.fullmatch(text.replace(" ", ""))
    assert match
    space, base, index, sign, offset = match.groups()
    if space and space not in list(Space):
        raise LaunchError(f"there is no space named `{space}`", hint=did_you_mean(space, Space))
    if base in names:
        place = names[base]
    else:
        value, width = (integer(base), 8) if base[0].isdigit() else register(base)
        # A 32-bit register cannot hold a generic address, and nearly always holds a shared one.
        place = Place(to_generic(Space(space or ("shared" if width == 4 else "generic")), value))
    dtype = dtype or (np.dtype(np.uint8) if (place.size or 0) % place.dtype.itemsize else place.dtype)
    if not index and not offset:
        return place._replace(dtype=dtype)
    moved = integer(index or "0") * dtype.itemsize + integer(offset or "0") * (-1 if sign == "-" else 1)
    return Place(place.address + moved, dtype)
