"""The border with Python: entering native code, and calling back out of it."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import signal
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ptxemu.jit.control import when
from ptxemu.jit.emitter import current
from ptxemu.jit.float_mode import emitting_in_default_mode
from ptxemu.jit.functions import Function, Shape, abort, call, draft, rebuild, shape_of, values_in
from ptxemu.jit.memory import load, scratch, store
from ptxemu.jit.structs import Struct
from ptxemu.jit.types import BOOL, POINTER, U8, U32, U64, Type
from ptxemu.jit.values import Value, constant

# A callback's mailbox is the site's number, which Python clears on success, then the arguments, then the result.
_HEADER = 8
_ABORTED = U32.highest


class _Site(NamedTuple):
    """A place where emitted code calls Python."""

    function: Callable[..., Any]
    arguments: Hashable
    returns: Shape | None


class _Visit(threading.local):
    """This thread's current stay in native code."""

    context: object = None
    error: BaseException | None = None
    interrupted = False


_sites: dict[int, _Site] = {}
_visit = _Visit()


def call_python(function: Callable[..., Any], *arguments: object, returns: Type | None = None, count: int = 1) -> Any:
    """Emit a call of the module-level `function(context, *arguments)`, with the context given to the `Entry`.

    It receives scalars as Python numbers, vectors as NumPy arrays and structs as ctypes records. Other arguments pass
    unchanged, and need a repr that tells them apart. If it raises, native code is aborted and the `Entry` raises that.
    """
    site = _Site(function, shape_of(arguments), Shape(returns, count) if returns else None)
    identity = f"{function.__module__} {function.__qualname__} {site.arguments} {site.returns}"
    number = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:7]) + 1
    _sites[number] = site

    values = [value.to(U8) if value.type is BOOL else value for value in values_in(arguments)]
    sizes = [value.type.size * value.count for value in values]
    mailbox = scratch(_HEADER + sum(sizes) + (returns.size * count if returns else 0))
    store(mailbox, constant(number, U64))
    for index, value in enumerate(values):
        store(mailbox + (_HEADER + sum(sizes[:index])), value)
    current().imports["python"] = _CALLBACK_ADDRESS
    current().call("python", "void", [("ptr", mailbox.ir)], "nounwind")
    with when(load(mailbox, U64) != 0, unlikely=True):
        abort()
    return load(mailbox + (_HEADER + sum(sizes)), returns, count) if returns else None


def _callback(mailbox: int) -> None:
    header, cursor = ctypes.c_uint64.from_address(mailbox), mailbox + _HEADER

    def take(shape: Shape) -> object:
        nonlocal cursor
        size = shape.type.size * shape.elements
        array = np.frombuffer(ctypes.string_at(cursor, size), shape.type.dtype)
        cursor += size
        if shape.struct:
            return shape.struct.host(array.item())
        return array if shape.elements > 1 else array.item()

    try:
        if _visit.interrupted:
            raise KeyboardInterrupt
        site = _sites[header.value]
        result = site.function(_visit.context, *rebuild(site.arguments, take))
        if site.returns:
            answer = np.full(site.returns.elements, result, site.returns.type.dtype)
            ctypes.memmove(cursor, answer.tobytes(), answer.nbytes)
        header.value = 0
    except BaseException as error:  # An exception cannot cross native frames, so the Entry raises it again.
        _visit.error = error


_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_callback)
_CALLBACK_ADDRESS = ctypes.cast(_CALLBACK, ctypes.c_void_p).value or 0


class Entry:
    """A native function that Python can call, from a pointer to a struct to a u32. It runs without the GIL."""

    def __init__(self, body: Callable[[Any], Value], parameter: type[Struct], *, optimize: bool = True) -> None:
        def keep_result(record: Struct, result: Value) -> None:
            store(result, body(record))

        inner = draft(keep_result, [parameter, POINTER], optimize=optimize).compile()
        outer = draft(lambda record, result: _in_default_float_mode(inner, record, result), [POINTER, POINTER])
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(outer.compile().address)

    def __call__(self, context: object, address: int) -> int:
        result = ctypes.c_uint32(_ABORTED)
        _visit.context = context
        try:
            with _interrupts_deferred():
                self._function(address, ctypes.byref(result))
        finally:
            error, _visit.context, _visit.error = _visit.error, None, None
        if error or result.value == _ABORTED:
            raise error or KeyboardInterrupt
        return result.value


def _in_default_float_mode(function: Function, record: Value, result: Value) -> None:
    """The mode is restored even if the function aborts."""
    with emitting_in_default_mode():
        call(Function(function.name, function.address, function.returns, may_abort=False), record, result)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C until native code returns or calls back: raised as a callback starts, ctypes would swallow it."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    pending: list[int] = []
    handler = signal.getsignal(signal.SIGINT)

    def hold(number: int, frame: object) -> None:
        pending.append(number)
        _visit.interrupted = handler is signal.default_int_handler  # Any other may want the launch to go on.

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            _visit.interrupted = False
            signal.raise_signal(signal.SIGINT)
