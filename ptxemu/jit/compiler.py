"""From IR text to an address that can be called, by way of the disk cache."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from ptxemu.base import cache
from ptxemu.base.cores import usable_cores
from ptxemu.base.forks import LOCK
from ptxemu.jit import codegen, target
from ptxemu.jit.codegen import Order
from ptxemu.jit.emitter import Import

SYMBOL = "function"

# Starting another process takes as long as compiling 1,000 lines, or a dozen small functions.
_LINES_FOR_STARTING, _LINES_FOR_A_FUNCTION = 1000, 30
_FEWEST_LINES_TO_SHARE = 2500


class _Unlinked(NamedTuple):
    source: Order | bytes
    imports: Sequence[Import]


# Linked code is freed with its tracker, so trackers are kept for the life of the process.
_linked: dict[str, Any] = {}
_unlinked: dict[str, _Unlinked] = {}


def order_for(text: str, *, optimize: bool) -> Order:
    return Order(text, optimize, target.triple(), *target.cpu())


def request(order: Order, imports: Sequence[Import], code: bytes | None = None) -> str:
    """A name for a module that defines `SYMBOL`. Without `code`, it is compiled once an address is needed."""
    name = _name_of(order)
    with LOCK:
        if name not in _linked:
            if code:
                cache.store(name, code)
            _unlinked[name] = _Unlinked(code or cache.lookup(name) or order, imports)
    return name


def request_again(name: str, imports: Sequence[Import]) -> None:
    """The same for what some process has compiled. It is a `LookupError` if the cache has lost that."""
    with LOCK:
        if name not in _linked and name not in _unlinked:
            if (code := cache.lookup(name)) is None:
                raise LookupError(name)
            _unlinked[name] = _Unlinked(code, imports)


def address_of(name: str) -> int:
    with LOCK:  # LLVM's context is not thread-safe.
        if name not in _linked:
            if isinstance(_unlinked[name].source, Order):
                _compile_all()
            code, imports = _unlinked[name]
            library = llvm.JITLibraryBuilder().add_object_img(code)
            for symbol, address in {each.name: each.address for each in imports}.items():
                library.import_symbol(symbol, address)
            _linked[name] = library.add_current_process().export_symbol(SYMBOL).link(_engine(), name)
            del _unlinked[name]
        return int(_linked[name][SYMBOL])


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


def _compile_all() -> None:
    """A kernel that is new to the cache needs dozens of functions at once, so other processes take a share."""
    orders = {name: each.source for name, each in _unlinked.items() if isinstance(each.source, Order)}
    own, *others = _shares(list(orders.values()))
    children = []
    if others:
        from ptxemu.jit.children import ChildCompiler

        children = [ChildCompiler(share) for share in others]
    objects = {order: codegen.object_code(order) for order in own}
    for child in children:
        objects |= child.objects()
    for name, order in orders.items():
        cache.store(name, code := objects.get(order) or codegen.object_code(order))
        _unlinked[name] = _unlinked[name]._replace(source=code)


def _shares(orders: list[Order]) -> list[list[Order]]:
    """About equal work for each process, of which the first is this one."""
    costs = {order: (order.text.count("\n") + _LINES_FOR_A_FUNCTION) * (2 if order.optimize else 1) for order in orders}
    count = min(max(sum(costs.values()) // _FEWEST_LINES_TO_SHARE, 1), usable_cores(), len(orders))
    shares: list[list[Order]] = [[] for _ in range(count)]
    loads = [0] + [_LINES_FOR_STARTING] * (count - 1)
    for order in sorted(orders, key=costs.__getitem__, reverse=True):
        least = loads.index(min(loads))
        shares[least].append(order)
        loads[least] += costs[order]
    return shares


def _machine() -> Any:
    return codegen.target_machine(target.triple(), *target.cpu())


@functools.cache
def _engine() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=not target.is_windows())  # It has no JITLink.
