"""Declares the functions of the API.

    @api("cudaMalloc cuMemAlloc_v2")
    def allocate(call: Call, address: Out[Address], size: Size) -> None: ...

After `call` come the C function's parameters in order, with the types of `arguments.py`; those at the end that are not
needed can be left out. It succeeds by returning None, and fails by raising `ApiError`. The few functions that return
something other than a status return an int.

A name covers its `_ptds` and `_ptsz` twins, but not its `_v2`, which may take other parameters. `NAME@12` is for only
that version of its library.
"""

import functools
import importlib
import inspect
import pkgutil
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import ptxemu.host.parameters  # noqa: F401 (it says how streams and kernels are found)
from ptxemu.base.forks import lazy
from ptxemu.host.arguments import decoders_for
from ptxemu.host.core.call import Call
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import HostThread, Process
from ptxemu.host.libraries.catalogue import COMPILERS, LIBRARIES, Library, export_numbered
from ptxemu.host.link.caller import Caller
from ptxemu.host.link.channel import REQUEST_HEAD, Channel
from ptxemu.host.status import ApiError, Refusal, Status, require

_Meaning = TypeVar("_Meaning", bound=Callable[..., int | None])

_PER_THREAD = re.compile(r"_pt(ds|sz)$")
_VERSION = re.compile(r"_v\d+$")
_RELEASE = re.compile(r"^__(\w+)_\d+_\d+$")
_BEFORE_INIT = re.compile(r"cu(Init|GetError|GetProcAddress|GetExportTable|DriverGetVersion)")


class ApiFunction:
    def __init__(self, meaning: Callable[..., int | None], has_effect: bool) -> None:
        self.meaning, self.has_effect = meaning, has_effect

    @lazy
    def decoders(self) -> list[tuple[Callable[[Call, bytes, Any], Any], Any]]:
        hints = typing.get_type_hints(self.meaning, include_extras=True)
        _, *parameters = inspect.signature(self.meaning).parameters.values()
        return decoders_for([hints[each.name] for each in parameters if each.kind is not each.KEYWORD_ONLY])


_declared: dict[str, ApiFunction] = {}


def api(names: str, *, has_effect: bool = True) -> Callable[[_Meaning], _Meaning]:
    """`has_effect` is false for a hint, which is checked and then changes nothing that a program could tell."""

    def declare(meaning: _Meaning) -> _Meaning:
        function = ApiFunction(meaning, has_effect)
        for name in names.split():
            assert name not in _declared, f"{name} is declared twice"
            _declared[name] = function
        return meaning

    return declare


class Export(NamedTuple):
    """A name in a library. Without a `function` it is refused."""

    library: Library
    name: str
    """As a program's author writes it."""
    is_per_thread: bool
    function: ApiFunction | None


def export_of(library: Library, symbol: str) -> Export:
    _import_declarations(library.declared_in)
    symbol = _RELEASE.sub(r"\1", symbol)
    name = _PER_THREAD.sub("", symbol)
    function = _declared.get(f"{name}@{library.version}") or _declared.get(name)
    return Export(library, _VERSION.sub("", name), name != symbol, function)


def declared_names() -> Iterator[str]:
    for library in LIBRARIES:
        _import_declarations(library.declared_in)
    return (name.partition("@")[0] for name in _declared)


def answer(process: Process, thread: HostThread, channel: Channel, request: bytes) -> int:
    """Carry out one call, and return its result."""
    number, return_address, scratch = REQUEST_HEAD.unpack_from(request)
    library, name, is_per_thread, function = _export_numbered(number & 0xFFFF_FFFF)
    site = CallSite(name, return_address, thread.id, Caller(process.client, channel, scratch))
    call = Call(process, thread, site, library, is_per_thread)
    process.here.caller = site.caller
    with process.client.lock:
        try:
            for listener in process.listeners:
                listener.entering(site)
            if not process.has_started_driver:
                _check_initialized(call)
            if not function:
                raise Refusal()
            result = function.meaning(call, *[decode(call, request, at) for decode, at in function.decoders]) or 0
        except Exception as error:
            result = _fail(call, process.as_api_error(error))
        try:
            for listener in process.listeners:
                listener.returning(site)
        except Exception as error:
            process.as_api_error(error)
        return result


def _check_initialized(call: Call) -> None:
    if call.is_driver:
        require(_BEFORE_INIT.match(call.site.function), "`cuInit` has not been called", Status.NOT_INITIALIZED)
    elif call.library not in COMPILERS and not call.site.function.startswith("__cudaRegister"):
        call.process.has_started_driver = True


def _fail(call: Call, error: ApiError) -> int:
    if isinstance(error, Refusal):
        what = f"{error.reason}, in `{call.site.function}`" if error.reason else f"`{call.site.function}`"
        hint = f"\n = hint: {error.hint}" if error.hint else ""
        call.process.reporter.tell_once(f"unsupported: ptxemu cannot run {what}{hint}")
    code = call.library.code(error.status) if isinstance(error.status, Status) else error.status
    if error.status != Status.NOT_READY:
        if call.library.stem == "cudart":
            call.thread.last_error = code
        for listener in call.process.listeners:
            listener.failed(call.site, error)
    return code


@functools.cache
def _export_numbered(number: int) -> Export:
    return export_of(*export_numbered(number))


@functools.cache
def _import_declarations(name: str) -> None:
    for module in pkgutil.walk_packages(getattr(importlib.import_module(name), "__path__", []), f"{name}."):
        importlib.import_module(module.name)
