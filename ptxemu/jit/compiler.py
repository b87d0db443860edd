"""From IR text to an address that can be called, by way of the disk cache."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ptxemu.base import cache
from ptxemu.base.forks import LOCK
from ptxemu.jit import codegen, target
from ptxemu.jit.codegen import Order
from ptxemu.jit.emitter import Import

SYMBOL = "function"

# Linked code is freed with its tracker, so trackers are kept for the life of the process.
_linked: dict[str, Any] = {}


def order_for(text: str, *, optimize: bool) -> Order:
    return Order(text, optimize, target.triple(), *target.cpu())


def link(order: Order, imports: Iterable[Import], code: bytes | None = None) -> tuple[str, int]:
    """Compile a module that defines `SYMBOL`, unless its `code` is given. Returns a name for it, and its address."""
    name = _name_of(order)
    return name, _link(name, imports, lambda: cache.cached(name, lambda: code or codegen.object_code(order)))


def link_again(name: str, imports: Iterable[Import]) -> int:
    """The address of what some process has compiled. It is a `LookupError` if the cache has lost that."""

    def cached_code() -> bytes:
        if (code := cache.lookup(name)) is None:
            raise LookupError(name)
        return code

    return _link(name, imports, cached_code)


def is_cached(order: Order) -> bool:
    name = _name_of(order)
    return name in _linked or cache.lookup(name) is not None


def assemble_native(text: str) -> bytes:
    """The machine code of some assembly for this CPU, which may refer to nothing outside itself."""
    escaped = "".join(f"\\{byte:02x}" for byte in text.encode())
    with LOCK:
        _machine()
        llvm.initialize_native_asmparser()
        file = llvm.ObjectFileRef.from_data(codegen.object_code(order_for(f'module asm "{escaped}"', optimize=False)))
        return next(bytes(section.data()) for section in file.sections() if section.name() == b".text")


def _name_of(order: Order) -> str:
    recipe = "\n".join(map(str, (llvmlite.__version__, *order)))
    return "f" + hashlib.sha256(recipe.encode()).hexdigest()[:32]


def _link(name: str, imports: Iterable[Import], get_code: Callable[[], bytes]) -> int:
    with LOCK:  # LLVM's context is not thread-safe.
        if name not in _linked:
            library = llvm.JITLibraryBuilder().add_object_img(get_code())
            for symbol, address in {each.name: each.address for each in imports}.items():
                library.import_symbol(symbol, address)
            _linked[name] = library.add_current_process().export_symbol(SYMBOL).link(_engine(), name)
        return int(_linked[name][SYMBOL])


def _machine() -> Any:
    return codegen.target_machine(target.triple(), *target.cpu())


@functools.cache
def _engine() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True)
