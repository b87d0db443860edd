"""Asks where a value came from, as the stopped launch has it now."""

from __future__ import annotations

import re

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.debugger import warps
from ptxemu.debugger.expressions.values import Addressed, Copied
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.inspector import Inspector
from ptxemu.debugger.tensor_memory import is_tensor_address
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
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.terms import Actor, Datum, InRegister, meant
from ptxemu.runtime.faults import call_stack


def explain(inspector: Inspector, given: Given, where: str) -> str:
    """The replays run on a copy of the launch, so the debugger stays where it is."""
    focus, replay, info = inspector.focus, inspector.replay, inspector.info
    names = names_for_why(info.executable, given, {name: label for label, name in info.aliases.items()})
    where, is_cell = where.strip(), is_tensor_address(where)
    element = questions.element_named(where, names.arrays) if questions.is_element(where, names.arrays) else None
    held = None if element or is_cell else _register_named(inspector, where)
    if element:
        contents = questions.bytes_of(element, names.arrays).copy()
    elif not held:
        address, contents = focus.memory(where, count=1)

    history, copied = questions.on_a_copy(replay.runner.loaded, replay.execution, replay.outset, names)
    history.run_to(replay.position)
    instant = history.instant()
    if element:
        return questions.about_element(history, copied, element, contents, instant)
    if held:
        return questions.answer(history, copied, held[0], held[1]._replace(time=instant.steps))
    actor = _actor(inspector, focus.lane) if focus.view else Actor(0, 0, 0)
    atlas = Atlas(history, copied)
    if is_cell:
        offset = cell_offset(lane_of(address), column_of(address))
        key = atlas.key_in_block(actor.cluster, actor.warp // atlas.warps_per_block, Space.TENSOR, offset)
    datum = questions.in_memory(key if is_cell else atlas.key_at(address, actor), contents, instant)
    return questions.answer(history, copied, where, datum if contents.dtype != np.uint32 else datum._replace(type=None))


def _register_named(inspector: Inspector, where: str) -> tuple[str, Datum] | None:
    """A register of PTX, perhaps with a lane, or the one that holds a variable of C++."""
    focus, match = inspector.focus, re.fullmatch(r"([\w$%.]+)\s*(?:\[\s*(\d{1,9})\s*\])?", where)
    if match and (match[1].startswith("%") or (focus.has_register(match[1]) and not _is_of_source(focus, match[1]))):
        lane = focus.lane if match[2] is None else number_below(WARP_SIZE, int(match[2]), "lane", "lane")
        register, *others = warps.registers_named(inspector.execution, focus.pc, match[1])
        if others:
            raise LaunchError(f"`{match[1]}` is a vector", hint=f"name one of its elements, such as `{register.name}`")
        if not (focus.warp.lanes_using(focus.frame) >> lane) & 1:
            raise LaunchError(f"lane {lane} is not in this call")
        type = warps.type_at(inspector.execution, inspector.info.register_types, focus.pc, register)
        datum = _in_register(inspector, register, lane)
        return f"{register.name}[{lane}]", datum._replace(type=meant(type, datum.size))
    if not _is_of_source(focus, re.findall(r"[\W]*(\w*)", where)[0]) or isinstance(
        value := focus.evaluate(where), Addressed
    ):
        return None
    if not isinstance(value, Copied) or not value.register:
        raise LaunchError(f"`{where}` is in no one register here", hint="ask about a variable, or an element")
    datum = _in_register(inspector, value.register, focus.lane)
    datum = datum.part(0, min(value.type.size, datum.size))
    return where, datum._replace(type=questions.type_of_dtype(getattr(value.type, "dtype", np.dtype("V1"))))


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
