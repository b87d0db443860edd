"""Asks where a value came from, as the stopped launch has it now."""

from __future__ import annotations

import re

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.debugger import warps
from ptxemu.debugger.expressions.values import Addressed
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.inspector import Inspector
from ptxemu.debugger.tensor_memory import is_tensor_address
from ptxemu.debugger.variables.c_types import CNumber
from ptxemu.isa.types import TYPES
from ptxemu.jit import BOOL
from ptxemu.launch.given import Given
from ptxemu.launch.naming import names_for_why
from ptxemu.model.program import Register
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import cell_offset, column_of, lane_of
from ptxemu.observers.steps import number_below
from ptxemu.observers.why import questions
from ptxemu.observers.why.atlas import Atlas, Names
from ptxemu.observers.why.history import LaunchHistory
from ptxemu.observers.why.terms import Actor, Datum, InRegister, meant
from ptxemu.runtime.faults import call_stack


def explain(inspector: Inspector, given: Given, where: str) -> str:
    """The replays run on a copy of the launch, so the debugger stays where it is."""
    info, where = inspector.info, where.strip()
    names = names_for_why(info.executable, given, {name: label for label, name in info.aliases.items()})
    if questions.is_element(where, names.arrays):
        element = questions.element_named(where, names.arrays)
        contents = questions.bytes_of(element, names.arrays).copy()
        history, copied = _history_so_far(inspector, names)
        return questions.about_element(history, copied, element, contents, history.instant())
    held = None if is_tensor_address(where) else _register_named(inspector, where) or _variable_named(inspector, where)
    if not held:
        return _about_memory(inspector, names, where)
    name, datum = held
    history, copied = _history_so_far(inspector, names)
    return questions.answer(history, copied, name, datum._replace(time=history.instant().steps))


def _history_so_far(inspector: Inspector, names: Names) -> tuple[LaunchHistory, Names]:
    replay = inspector.replay
    history, copied = questions.on_a_copy(replay.runner.loaded, replay.execution, replay.outset, names)
    history.run_to(replay.position)
    return history, copied


def _about_memory(inspector: Inspector, names: Names, where: str) -> str:
    focus = inspector.focus
    address, contents = focus.memory(where, count=1)
    history, copied = _history_so_far(inspector, names)
    instant, atlas = history.instant(), Atlas(history, copied)
    actor = _actor(inspector, focus.lane) if focus.view else Actor(0, 0, 0)
    if is_tensor_address(where):
        offset = cell_offset(lane_of(address), column_of(address))
        key = atlas.key_in_block(actor.cluster, actor.warp // atlas.warps_per_block, Space.TENSOR, offset)
    else:
        key = atlas.key_at(address, actor)
    datum = questions.in_memory(key, contents, instant)
    # Memory of no declared type is read as words.
    return questions.answer(history, copied, where, datum._replace(type=None) if contents.dtype == np.uint32 else datum)


def _register_named(inspector: Inspector, where: str) -> tuple[str, Datum] | None:
    """A register of PTX, perhaps with a lane."""
    if not (match := re.fullmatch(r"([\w$%.]+)\s*(?:\[\s*(\d{1,9})\s*\])?", where)):
        return None
    focus, (name, index) = inspector.focus, match.groups()
    if not name.startswith("%") and (not focus.has_register(name) or _is_of_source(focus, name)):
        return None
    lane = focus.lane if index is None else number_below(WARP_SIZE, int(index), "lane", "lane")
    register, *others = warps.registers_named(inspector.execution, focus.pc, name)
    if others:
        raise LaunchError(f"`{name}` is a vector", hint=f"name one of its elements, such as `{register.name}`")
    if not (focus.warp.lanes_using(focus.frame) >> lane) & 1:
        raise LaunchError(f"lane {lane} is not in this call")
    type = warps.type_at(inspector.execution, inspector.info.register_types, focus.pc, register)
    datum = _in_register(inspector, register, lane)
    return f"{register.name}[{lane}]", datum._replace(type=meant(type, datum.size))


def _variable_named(inspector: Inspector, where: str) -> tuple[str, Datum] | None:
    """A variable of C++, unless it is in memory."""
    focus, first_name = inspector.focus, re.findall(r"\W*(\w*)", where)[0]
    if not _is_of_source(focus, first_name) or isinstance(value := focus.evaluate(where), Addressed):
        return None
    if not value.register:
        raise LaunchError(f"`{where}` is in no one register here", hint="ask about a variable, or an element")
    datum = _in_register(inspector, value.register, focus.lane)
    type = questions.type_of_dtype(value.type.dtype) if isinstance(value.type, CNumber) else None
    return where, datum.part(0, min(value.type.size, datum.size))._replace(type=type)


def _is_of_source(focus: Focus, name: str) -> bool:
    return focus.vantage.variable(name) is not None


def _in_register(inspector: Inspector, register: Register, lane: int) -> Datum:
    focus = inspector.focus
    whole = int.from_bytes(warps.register_bytes(focus.frame, register), "little")
    bits, size = register.type.bits, max(register.type.bits // 8, 1)
    actor = _actor(inspector, lane)._replace(depth=len(call_stack(focus.pc, focus.frame)) - 1)
    type = TYPES["pred"] if register.type is BOOL else None
    return Datum(InRegister(actor, register), size, 0, (whole >> (lane * bits)) % (1 << bits), type)


def _actor(inspector: Inspector, lane: int) -> Actor:
    cluster, rank, warp = inspector.focus.warp.who
    return Actor(cluster, rank * inspector.execution.plan.warps_per_block + warp, lane)
