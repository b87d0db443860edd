"""The border with Python: entering native code, and calling back out of it."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ptxemu.base.forks import lazy
from ptxemu.base.interrupts import HeldInterrupt, interrupts_held
from ptxemu.jit import target
from ptxemu.jit.control import when
from ptxemu.jit.emitter import current
from ptxemu.jit.float_mode import emitting_in_default_mode
from ptxemu.jit.functions import Compiled, ValueShape, abort, call, draft, rebuild, shape_of, values_in
from ptxemu.jit.memory import load, scratch, store
from ptxemu.jit.memos import remembered
from ptxemu.jit.structs import Struct
from ptxemu.jit.types import POINTER, U32, U64, Type
from ptxemu.jit.values import Value, constant

# A callback's mailbox is the site's number, which Python clears on success, then the arguments, then the result.
_HEADER = 8
_ABORTED = U32.highest


_Context = TypeVar("_Context")
_P = ParamSpec("_P")
_Result = TypeVar("_Result", covariant=True)


class Callback(Generic[_Context, _P, _Result]):
    """Python that runs while native code waits for it. Made by `callback`."""

    def __init__(self, function: Callable[Concatenate[_Context, _P], _Result]) -> None:
        self._function = function
        self.__module__ = function.__module__
        self.name = f"{function.__module__}.{function.__qualname__}"

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def __call__(self, context: _Context, /, *arguments: _P.args, **keywords: _P.kwargs) -> _Result:
        return self._function(context, *arguments, **keywords)


def callback(function: Callable[Concatenate[_Context, _P], _Result]) -> Callback[_Context, _P, _Result]:
    """Marks a module-level function that native code calls, with the `EntryPoint`'s context as its first argument.

    It receives scalars as Python numbers, vectors as NumPy arrays and structs as `Host` records. If it raises, native
    code is aborted and the `EntryPoint` raises that.
    """
    return Callback(function)


class _Site(NamedTuple):
    """A place where emitted code calls Python. All of them import the one function that answers."""

    number: int
    function: Callback[Any, ..., Any]
    arguments: Hashable
    returns: ValueShape | None

    @property
    def name(self) -> str:
        return "python"

    @property
    def address(self) -> int:
        return _CALLBACK_ADDRESS

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_site, tuple(self)


def _open_site(*fields: Any) -> _Site:
    site = _Site(*fields)
    return _sites.setdefault(site.number, site)


class _Visit(threading.local):
    """This thread's current stay in native code."""

    context: object = None
    error: BaseException | None = None
    interrupt = HeldInterrupt()


_sites: dict[int, _Site] = {}
_visit = _Visit()


def call_python(
    function: Callback[Any, ..., Any], *arguments: object, returns: Type | None = None, count: int = 1
) -> Any:
    """Emit a call. Arguments that are not values or structs pass unchanged, and need a repr that tells them apart."""
    if not isinstance(function, Callback):
        raise TypeError(f"native code can call only a `@jit.callback`, not {function!r}")
    shapes = shape_of(arguments), ValueShape(returns, count) if returns else None
    number = int.from_bytes(hashlib.sha256(f"{function.name} {shapes}".encode()).digest()[:7]) + 1
    _sites[number] = site = _Site(number, function, *shapes)

    values = list(values_in(arguments))
    sizes = [value.type.size * value.count for value in values]
    mailbox = scratch(_HEADER + sum(sizes) + (returns.size * count if returns else 0))
    store(mailbox, constant(number, U64))
    for index, value in enumerate(values):
        store(mailbox + (_HEADER + sum(sizes[:index])), value)
    current().imports[number] = site
    current().call(site.name, "void", [("ptr", mailbox.ir)], "nounwind")
    with when(load(mailbox, U64) != 0, unlikely=True):
        abort()
    return load(mailbox + (_HEADER + sum(sizes)), returns, count) if returns else None


def yield_core() -> None:
    """Let another host thread have this core, if one wants it. It needs no GIL."""
    current().call("SwitchToThread" if target.is_windows() else "sched_yield", "i32", [], "nounwind")


def _answer(mailbox: int) -> None:
    header, cursor = ctypes.c_uint64.from_address(mailbox), mailbox + _HEADER

    def take(shape: ValueShape) -> object:
        nonlocal cursor
        size = shape.type.size * shape.elements
        array = np.frombuffer(ctypes.string_at(cursor, size), shape.type.dtype)
        cursor += size
        if shape.struct:
            return shape.struct.host(array.item())
        return array if shape.elements > 1 else array.item()

    try:
        if _visit.interrupt.would_raise:
            raise KeyboardInterrupt
        site = _sites[header.value]
        result = site.function(_visit.context, *rebuild(site.arguments, take))
        if site.returns:
            answer = np.full(site.returns.elements, result, site.returns.type.dtype)
            ctypes.memmove(cursor, answer.tobytes(), answer.nbytes)
        header.value = 0
    except BaseException as error:  # An exception cannot cross native frames, so `EntryPoint` raises it again.
        _visit.error = error


_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_answer)
_CALLBACK_ADDRESS = ctypes.cast(_CALLBACK, ctypes.c_void_p).value or 0


class EntryPoint:
    """A native function that Python can call, from a pointer to a struct to a u32. It runs without the GIL."""

    def __init__(self, body: Callable[[Any], Value], parameter: type[Struct], *, optimize: bool = True) -> None:
        def keep_result(record: Struct, result: Value) -> None:
            store(result, body(record))

        def compile() -> Compiled:
            inner = draft(keep_result, [parameter, POINTER], optimize=optimize).compile()
            return draft(functools.partial(_in_default_float_mode, inner), [POINTER, POINTER]).compile()

        self._code = remembered(compile)

    @lazy
    def _function(self) -> Any:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._code.address)

    def __call__(self, context: object, address: int) -> int:
        function, result = self._function, ctypes.c_uint32(_ABORTED)
        # A callback may itself enter native code.
        outer, _visit.context = (_visit.context, _visit.interrupt), context
        try:
            # Raised as a callback starts, an interrupt would be swallowed by ctypes.
            with interrupts_held() as _visit.interrupt:
                function(address, ctypes.byref(result))
        finally:
            error, _visit.error, (_visit.context, _visit.interrupt) = _visit.error, None, outer
        if error or result.value == _ABORTED:
            raise error or KeyboardInterrupt
        return result.value


def _in_default_float_mode(function: Compiled, record: Value, result: Value) -> None:
    """The mode is restored even if the function aborts."""
    with emitting_in_default_mode():
        call(replace(function, may_abort=False), record, result)
