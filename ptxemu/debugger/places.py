"""From what a user types to places in the code and in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES
from ptxemu.model.program import Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import PARAM_SLOT, RANK_SHIFT, SLOT_BITS, Space, to_generic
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


def code_names(program: Program) -> dict[str, list[int]]:
    """The pcs of each label and function."""
    names: dict[str, list[int]] = {}
    for function in (each for each in program.functions if not each.supplied):
        for name, pc in (function.name, function.pcs.start), *function.labels.items():
            names.setdefault(name, []).append(pc)
    names |= {entry.name: names[entry.symbol] for entry in program.source.entries if entry.symbol in names}
    return names


def find_code(program: Program, where: int | str) -> list[int]:
    """The pcs to stop at for a line, a label, a function, or the `file:line` of a linked file or a `.loc`."""
    instructions, text = program.instructions, str(where)
    visible = [pc for pc, each in enumerate(instructions) if not each.hidden]
    file, _, number = text.rpartition(":")
    if not re.fullmatch(r"\d{1,20}", number):
        if text not in (names := code_names(program)):
            raise LaunchError(f"there is no label or function named `{text}`", hint=did_you_mean(text, names))
        following = ([each for each in visible if pc <= each < program.function_at(pc).pcs.stop] for pc in names[text])
        found = [pcs[0] for pcs in following if pcs]
    elif file and not program.sources_named(file):
        on_line = set(source_map(program).pcs_at(file, int(number)))
        found = [
            pc for before, pc in zip([-1, *visible], visible, strict=False) if pc in on_line and before not in on_line
        ]
    else:
        # As in gdb, a line with no instruction stands for the next that has one.
        found = []
        for source in program.sources_named(file) if file else [program.source]:
            in_file = [pc for pc in visible if program.source_at(pc) is source]
            later = [pc for pc in in_file if instructions[pc].at.line >= int(number) > 0]
            found += sorted(later, key=lambda pc: instructions[pc].at.line)[:1]
    if not found:
        raise LaunchError(f"the kernel has no instruction at `{text}`")

    def written(pc: int) -> object:
        return program.source_at(pc), instructions[pc].at

    # Contraction can unroll a loop, and then an instruction has a copy for each round.
    wanted = set(map(written, found))
    return [pc for pc in visible if written(pc) in wanted]


class Place(NamedTuple):
    """Memory at a generic address: its likely type, and how many bytes the name stands for, if that is known."""

    address: int
    dtype: np.dtype[Any] = _WORD
    size: int | None = None


def memory_names(
    executable: Executable, execution: Execution, warp: WarpView | None, pc: int, frame: int
) -> dict[str, Place]:
    """Variables, and parameters. One that points to an array stands for the array."""
    names, parameters = {}, execution.memory.allocations[PARAM_SLOT].contents
    types = {each.name: each.type for each in executable.assembly.variables if 8 < each.type.bits <= 64}

    def add(name: str, space: Space, address: int, size: int) -> None:
        names[name] = Place(to_generic(space, address), dtype_of(types[name]) if name in types else _WORD, size)

    for variable in executable.assembly.variables:
        if variable.space in (Space.GLOBAL, Space.CONST):
            add(variable.name, variable.space, executable.compilation.placement.address(variable), variable.size)
    for each in executable.parameters:
        dtype = _WORD if each.is_array else dtype_of(TYPES[each.type])
        names[each.name] = Place(to_generic(Space.PARAM, each.offset), dtype, each.size)
        pointer = int.from_bytes(parameters[each.offset : each.offset + each.size].tobytes(), "little")
        slot, offset = divmod(pointer, 1 << SLOT_BITS)
        if each.size == 8 and (allocation := execution.memory.find(slot)):
            dtype = _WORD if allocation.dtype is None else allocation.dtype
            is_number = dtype.kind in "iufb" or "float" in dtype.name
            names[each.name] = Place(
                pointer, dtype if is_number and dtype.itemsize <= 8 else _WORD, allocation.size - offset
            )
    if warp:
        program, own = execution.program, warp.who.rank << RANK_SHIFT
        for variable in executable.assembly.variables:
            if variable.space is Space.SHARED and variable.is_extern:
                size = execution.configuration.dynamic_shared_bytes
                add(variable.name, Space.SHARED, own + program.dynamic_shared_offset, size)
        for placed in program.shared_variables:
            add(placed.name, Space.SHARED, own + placed.offset, placed.size)
        base = 0 if frame == warp.state.kernel_frame else max(Frame.host(frame).locals)
        for placed in program.function_at(pc).local_variables:
            names[placed.name] = Place(to_generic(Space.LOCAL, base + placed.offset), _WORD, placed.size)
        # A private name means what it does in the file of the code at hand.
        unit = next(each for each in executable.assembly.units if each.source is program.source_at(pc))
        renamed = {name: each.name for name, each in unit.names.items() if each.name != name}
        names |= {name: names[unique] for name, unique in renamed.items() if unique in names}
    return names


def find_memory(
    text: str, names: Mapping[str, Place], register: Callable[[str], tuple[int, int]], dtype: np.dtype[Any] | None
) -> Place:
    """`[SPACE:]BASE[[INDEX]][+BYTES]`. `register(name)` gives a register's value and its width in bytes."""
    if not (match := _ADDRESS.fullmatch(text.replace(" ", ""))):
        raise LaunchError(f"`{text}` is not an address", hint="try NAME, NAME[3], NAME+12, %rd1 or shared:0x400")
    space, base, index, sign, offset = match.groups()
    if space and space not in list(Space):
        raise LaunchError(f"there is no space named `{space}`", hint=did_you_mean(space, Space))
    if base in names:
        place = names[base]
    else:
        try:
            value, width = (integer(base), 8) if base[0].isdigit() else register(base)
        except LaunchError:
            if base[0] == "%" or base[0].isdigit():
                raise
            raise LaunchError(f"nothing is named `{base}`", hint=did_you_mean(base, names)) from None
        # A 32-bit register cannot hold a generic address, and nearly always holds a shared one.
        place = Place(to_generic(Space(space or ("shared" if width == 4 else "generic")), value))
    dtype = dtype or (place.dtype if not (place.size or 0) % place.dtype.itemsize else np.dtype(np.uint8))
    if not index and not offset:
        return place._replace(dtype=dtype)
    moved = integer(index or "0") * dtype.itemsize + integer(offset or "0") * (-1 if sign == "-" else 1)
    return Place(place.address + moved, dtype)
