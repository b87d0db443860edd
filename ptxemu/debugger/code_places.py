"""From what a user types to places in the code."""

from __future__ import annotations

import re
from typing import NamedTuple

from ptxemu.base.demangling import is_named, plain_name
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.places import SourceLine, names_file
from ptxemu.debugger.inspector import Inspector
from ptxemu.debugger.variables.debug_info import SourceFrame
from ptxemu.model.program import Program

PTX_FILE = "ptx"
"""In place of a file's name, the kernel's own PTX."""


class CodePlace(NamedTuple):
    """The frames to stop in, each at its own pc. `is_source` if it was named by its source, and not by its PTX."""

    frames: list[SourceFrame]
    is_source: bool

    def describe(self, program: Program) -> str:
        places = dict.fromkeys(str(each.place) for each in self.frames if each.place)
        if self.is_source and places:
            return ", ".join(places) + f" ({len(self.frames)} places)" * (len(self.frames) > len(places))
        return f"line {', '.join(str(program.line_at(each.pc)) for each in self.frames)}"


def code_names(program: Program) -> dict[str, list[int]]:
    """The pcs of each label and function."""
    names: dict[str, list[int]] = {}
    for function in (each for each in program.functions if not each.supplied):
        spellings = dict.fromkeys([function.name, plain_name(function.name)], function.pcs.start)
        for name, pc in (spellings | function.labels).items():
            names.setdefault(name, []).append(pc)
    return names | {entry.name: names[entry.symbol] for entry in program.source.entries if entry.symbol in names}


def find_code(inspector: Inspector, where: int | str) -> CodePlace:
    """A line, a label, a function or a `file:line`. Under `-G`, a number alone is a line of the source at hand."""
    program, text = inspector.info.program, str(where)
    file, _, number = text.rpartition(":")
    if not re.fullmatch(r"\d{1,20}", number, re.ASCII):
        found = _named(inspector, text)
    elif file != PTX_FILE and not program.sources_named(file) and (source := file or _current_file(inspector)):
        found = _on_source_line(inspector, source, int(number))
    else:
        found = _on_ptx_line(inspector, "" if file == PTX_FILE else file, int(number))
    if not found.frames:
        raise LaunchError(f"the kernel has no instruction at `{text}`")
    return found


def _current_file(inspector: Inspector) -> str | None:
    """The source file of the selected frame, if the debugger goes by source lines."""
    focus, info = inspector.focus, inspector.info
    frames = focus.frames[focus.level :] if focus.is_running else info.frames_at(0)
    return next((each.place.file for each in frames if each.place and each.is_users and info.has_variables), None)


def source_file_named(inspector: Inspector, name: str) -> str | None:
    lines = (line for spot in inspector.source_steps.spots.values() for line in spot.lines)
    return next((line.file for line in lines if names_file(name, line.file)), None)


def _named(inspector: Inspector, name: str) -> CodePlace:
    info, program = inspector.info, inspector.info.program
    names, functions = code_names(program), [each for each in program.functions if not each.supplied]
    meant = [each for each in functions if is_named(each.name, name) or each.pcs.start in names.get(name, ())]
    if any(name in each.labels for each in functions):
        return CodePlace(_frames_from(inspector, names[name]), False)
    starts = _frames_from(inspector, [info.body_start(each) for each in meant])
    frames = [info.frames_at(each.pc)[-1] for each in starts] + _inlined(inspector, name)
    if not frames:
        raise LaunchError(f"there is no label or function named `{name}`", hint=did_you_mean(name, names))
    return CodePlace(frames, info.has_variables)


def _inlined(inspector: Inspector, name: str) -> list[SourceFrame]:
    """The first instruction of each call of a function that was inlined."""
    info = inspector.info
    calls: dict[object, SourceFrame] = {}
    for pc in inspector.source_steps.spots:
        chain = info.source_map.chain_at(pc)
        for index, place in enumerate(chain[:-1]):
            if place.function and re.search(rf"(^|::){re.escape(name)}(<.*>)?$", place.function):
                frame = info.frames_at(pc)[index if info.has_variables else 0]
                call = frame.scopes[0] if frame.scopes else (info.program.function_at(pc).index, chain[index + 1 :])
                calls.setdefault(call, frame)
    return list(calls.values())


def _on_source_line(inspector: Inspector, file: str, number: int) -> CodePlace:
    """As in gdb, a line with no instruction stands for the next that has one."""
    info, steps = inspector.info, inspector.source_steps
    if not (starts := steps.starts_of(file, number)):
        lines = {line for spot in steps.spots.values() for line in spot.lines}
        later = [each.line for each in lines if each.line > number > 0 and each.is_in(file)]
        number = min(later, default=number)
        starts = steps.starts_of(file, number)
    frames = []
    for pc in starts:
        chain = (SourceLine(each.file, each.line) for each in info.source_map.chain_at(pc))
        index = next((index for index, each in enumerate(chain) if each.line == number and each.is_in(file)), 0)
        if info.has_variables:
            frames.append(info.frames_at(pc)[index])
        else:
            frames.append(info.frames_at(pc)[0]._replace(place=info.source_map.chain_at(pc)[index]))
    return CodePlace(frames, True)


def _on_ptx_line(inspector: Inspector, file: str, number: int) -> CodePlace:
    program, pcs = inspector.info.program, []
    for source in program.sources_named(file) if file else [program.source]:
        lines = {pc: each.at.line for pc, each in enumerate(program.instructions) if not each.hidden}
        later = [pc for pc, line in lines.items() if line >= number > 0 and program.source_at(pc) is source]
        pcs += sorted(later, key=lines.__getitem__)[:1]
    return CodePlace(_frames_from(inspector, pcs), False)


def _frames_from(inspector: Inspector, starts: list[int]) -> list[SourceFrame]:
    """For the first instruction from each pc on that is written in the text."""
    program = inspector.info.program
    visible = [pc for pc, each in enumerate(program.instructions) if not each.hidden]

    def written(pc: int) -> object:
        return program.source_at(pc), program.instructions[pc].at

    following = ([each for each in visible if pc <= each < program.function_at(pc).pcs.stop] for pc in starts)
    # Contraction can unroll a loop, and then an instruction has a copy for each round.
    wanted = {written(pcs[0]) for pcs in following if pcs}
    return [inspector.info.frames_at(pc)[0] for pc in visible if written(pc) in wanted]
