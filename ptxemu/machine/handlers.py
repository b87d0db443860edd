"""Turns an instruction's meaning into native code: guard, operand fetch, the meaning itself, and write-back."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Type, Value, otherwise, when
from ptxemu.machine.hooks import HookSet, WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import Warp
from ptxemu.model.program import Binding, Form, OperandKind, Style
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE, Step, WarpState
from ptxemu.model.traits import Trait


class Handler(NamedTuple):
    """Native code from a warp and a step to the next step, or to null if the scheduler must choose."""

    code: jit.Compiled
    traits: frozenset[Hashable]
    lines: int
    """Of its IR, which tells roughly how long the instruction takes to emit."""

    @property
    def address(self) -> int:
        return self.code.address


@functools.cache
def handler(form: Form, hooks: HookSet) -> Handler:
    return jit.remembered(lambda: _emit_handler(form, hooks))


def _emit_handler(form: Form, hooks: HookSet) -> Handler:
    traits: set[Hashable] = set()

    def body(state: WarpState, step: Step) -> Step:
        frame = state.frame
        mask = state.active & (jit.load(frame.pointer + step.guard, U32) ^ step.guard_flip)
        warp = Warp(state, frame, step, mask, form, hooks)
        for hook in hooks:
            hook.before(warp)
        with when(mask != 0):
            execute(warp, FrameOperands(warp))
        for hook in hooks:
            hook.after(warp)
        traits.update(warp.traits)
        return Step(warp.next_step.value)

    draft = jit.draft(body, [WarpState, Step])
    return Handler(draft.compile(), frozenset(traits), draft.lines)


class Operands(Protocol):
    """Where an instruction's registers and numbers are kept, by operand index."""

    def register(self, index: int, type: Type) -> Lanes: ...

    def number(self, index: int) -> Value: ...

    def write(self, results: Sequence[tuple[int, Lanes]]) -> None: ...


def execute(warp: Warp, operands: Operands) -> None:
    """Fetch the operands, call the instruction's function, and write its results. Fused code does the same."""
    form = warp.form
    arguments: dict[str, Any] = dict(form.constants)
    arguments |= {binding.name: _argument(warp, operands, binding) for binding in form.inputs}
    if form.takes_warp:
        arguments["warp"] = warp
    for hook in warp.hooks:
        hook.executing(warp, arguments)
    results = form.meaning(**arguments)
    for hook in warp.hooks:
        hook.executed(warp, arguments)
    if not isinstance(results, tuple):
        results = () if results is None else (results,)

    writes = []
    outputs = [binding for binding in form.outputs if binding.style is not Style.INDEXABLE]
    for binding, result in zip(outputs, results, strict=True):
        values = result if binding.style is Style.LIST else [result]
        for index, value in zip(binding.operands, values, strict=bool(binding.operands)):
            if (kind := form.kinds[index]).register:
                writes.append((index, _to_register(value, kind)))
    operands.write(writes)


def fetch(warp: WatchedWarp, operands: Operands, index: int) -> Lanes:
    kind = warp.form.kinds[index]
    terms = []
    if kind.register:
        held = _resize(operands.register(index, kind.register), kind.type)
        terms.append(held if kind.scale == 1 else held * kind.scale)
    if kind.special:
        terms.append(_resize(kind.special(warp), kind.type))
    if kind.has_number:
        terms.append(_resize(operands.number(index), kind.type))
    value = sum(terms[1:], terms[0])
    return ~value if kind.inverted else value


def read_register(pointer: Value, type: Type) -> Lanes:
    """A predicate is held as a bitmask."""
    return jit.from_bitmask(jit.load(pointer, U32)) if type is BOOL else jit.load(pointer, type, WARP_SIZE)


def write_register(pointer: Value, value: Lanes, mask: Value | None = None) -> None:
    """Lanes outside the mask keep what they had."""
    if value.type is BOOL:
        flags = lane_set(value)
        jit.store(pointer, flags if mask is None else (flags & mask) | (jit.load(pointer, U32) & ~mask))
        return
    jit.blend(pointer, value.broadcast(WARP_SIZE), None if mask is None else jit.from_bitmask(mask))


class FrameOperands:
    """Operands as a handler finds them: through the step's table, in the frame."""

    def __init__(self, warp: WatchedWarp) -> None:
        self._warp = warp

    def pointer(self, index: Value | int) -> Value:
        return self._warp.frame.pointer + self._warp.step.operands[index].register

    def register(self, index: Value | int, type: Type) -> Lanes:
        return read_register(self.pointer(index), type)

    def number(self, index: Value | int) -> Value:
        return self._warp.step.operands[index].number

    def write(self, results: Sequence[tuple[Value | int, Lanes]]) -> None:
        if not results:
            return
        mask = self._warp.mask
        # Nobody reads the registers of exited lanes, so most writes need no blend.
        with when(mask == self._warp.state.live):
            for index, value in results:
                write_register(self.pointer(index), value)
        with otherwise():
            for index, value in results:
                write_register(self.pointer(index), value, mask)


class Indexable:
    """A long list of operands, indexed at run time so that code can loop over it. The index is not checked."""

    def __init__(self, warp: Warp, indices: range) -> None:
        warp.traits.add(Trait.SCHEDULES)
        self.operands = FrameOperands(warp)
        self.indices = indices
        self._kind = warp.form.kinds[indices[0]]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Value | int) -> Lanes:
        index += self.indices.start
        value = self.operands.register(index, self._kind.type) if self._kind.register else self.operands.number(index)
        return _resize(value, self._kind.type)

    def __setitem__(self, index: Value | int, value: Lanes) -> None:
        self.operands.write([(index + self.indices.start, value)])


def _argument(warp: Warp, operands: Operands, binding: Binding) -> object:
    if binding.style is Style.INDEXABLE:
        return Indexable(warp, binding.operands)
    values = [fetch(warp, operands, index) for index in binding.operands]
    if binding.space:
        return Address(binding.space, values[0])
    return values if binding.style is Style.LIST else values[0]


def _resize(value: Value, type: Type) -> Value:
    """The same bits, cut or zero-extended."""
    if type is BOOL:
        return value.to(BOOL)
    return value.view(type) if value.type.bits == type.bits else value.unsigned.to(jit.unsigned(type.bits)).view(type)


def _to_register(value: Lanes, kind: OperandKind) -> Lanes:
    """A register wider than the instruction's type is filled according to that type's sign."""
    assert kind.register
    if value.type.bits != kind.type.bits:
        raise TypeError(f"the result is {value.type}, but is declared as {kind.type}")
    if kind.type.is_signed:
        value = value.signed.to(jit.signed(kind.register.bits))
    return _resize(value, kind.register)
