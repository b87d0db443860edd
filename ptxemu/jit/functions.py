"""Native functions: compiling them from Python functions that emit code, and calling them from emitted code.

Every function returns a flag beside its results that says it was aborted. Callers pass it on, like an exception.
"""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from ptxemu.base.forks import lazy
from ptxemu.jit import compiler
from ptxemu.jit.codegen import Order
from ptxemu.jit.control import Variable, jump, place, when
from ptxemu.jit.emitter import Emitter, Import, current, emitting
from ptxemu.jit.structs import Struct
from ptxemu.jit.types import BOOL, POINTER, Type
from ptxemu.jit.values import Value, as_arguments, constant, emit

P = ParamSpec("P")
R = TypeVar("R")


class ValueShape(NamedTuple):
    """What emitted code knows of a run-time argument or result."""

    type: Type
    elements: int = 1
    struct: builtins.type[Struct] | None = None


def shape_of(item: object) -> Any:
    """Values and structs become shapes, lists and tuples keep their form, and anything else stands for itself."""
    if isinstance(item, Value):
        return ValueShape(item.type, item.count)
    if isinstance(item, Struct):
        return ValueShape(POINTER, struct=type(item))
    if type(item) in (list, tuple):
        return (type(item), *map(shape_of, cast(Sequence[object], item)))
    return item


def values_in(item: object) -> Iterator[Value]:
    if isinstance(item, Value | Struct):
        yield item if isinstance(item, Value) else item.pointer
    elif type(item) in (list, tuple):
        for part in cast(Sequence[object], item):
            yield from values_in(part)


def rebuild(shape: Any, make: Callable[[ValueShape], object]) -> Any:
    """The inverse of `shape_of`, with a new item for each shape, in order."""
    if isinstance(shape, ValueShape):
        return make(shape)
    if type(shape) is tuple:
        return shape[0](rebuild(part, make) for part in shape[1:])
    return shape


class _Results(NamedTuple):
    """What a function returns, and the variables that carry it to the function's one exit."""

    shape: Hashable
    variables: list[Variable]


@dataclass(frozen=True, eq=False)
class Compiled:
    """Compiled code. Its name is a digest of that code, and a pickle of it holds only the name."""

    name: str
    imports: tuple[Import, ...]
    returns: Hashable
    may_abort: bool

    @lazy
    def address(self) -> int:
        return compiler.address_of(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _requested_again, (self.name, self.imports, self.returns, self.may_abort)


def _requested_again(name: str, imports: tuple[Import, ...], returns: Hashable, may_abort: bool) -> Compiled:
    compiler.request_again(name, imports)
    return Compiled(name, imports, returns, may_abort)


@dataclass(frozen=True)
class Draft:
    """A function that has been emitted, and not yet compiled."""

    order: Order
    imports: tuple[Import, ...]
    returns: Hashable
    may_abort: bool

    @property
    def lines(self) -> int:
        return self.order.text.count("\n")

    def is_cached(self) -> bool:
        return compiler.is_cached(self.order)

    def compile(self, code: bytes | None = None) -> Compiled:
        """`code` is what its order gave, if that has been carried out elsewhere."""
        return Compiled(compiler.request(self.order, self.imports, code), self.imports, self.returns, self.may_abort)


def draft(body: Callable[..., object], parameters: Sequence[object], *, optimize: bool = False) -> Draft:
    """Emit `body`. Each parameter is a type or a struct class."""
    return _draft(body, [_as_shape(parameter) for parameter in parameters], optimize)


def _draft(body: Callable[..., object], shapes: Sequence[object], optimize: bool) -> Draft:
    with emitting() as emitter:
        formals: list[Value] = []

        def formal(shape: ValueShape) -> object:
            formals.append(Value(emitter.fresh("%a"), shape.type, shape.elements))
            return _wrap(shape, formals[-1])

        results = body(*(rebuild(shape, formal) for shape in shapes))
        if results is not None:
            leave(results)
        returns, variables = emitter.results or _Results(None, [])
        record = _finish(emitter, variables)
        signature = f"{record} @{compiler.SYMBOL}({', '.join(value.typed_ir for value in formals)})"
        order = compiler.order_for(emitter.module_text(signature), optimize=optimize)
        return Draft(order, tuple(emitter.imports.values()), returns, emitter.may_abort)


def leave(results: object = None) -> None:
    """`return`, from the middle of a function. All its returns have one shape."""
    emitter = current()
    values = list(values_in(results))
    if emitter.results is None:
        here, emitter.block = emitter.block, emitter.prologue
        variables = [Variable(constant(0, value.type, value.count)) for value in values]
        emitter.results = _Results(shape_of(results), variables)
        emitter.block = here
    for variable, value in zip(emitter.results.variables, values, strict=True):
        variable.value = value
    jump(emitter.exit)


def abort() -> None:
    """Return from every native function on the stack."""
    current().may_abort = True
    jump(current().aborted)


def routine(body: Callable[P, R]) -> Callable[P, R]:
    """Compile a function once, out of line, instead of emitting it at each use.

    Arguments that are values or structs, or lists of them, are passed at run time. Any other argument must be
    hashable, and selects a specialisation. It may not call itself.
    """

    @functools.cache
    def specialise(*shapes: Hashable) -> Compiled:
        return _draft(body, shapes, optimize=True).compile()

    @functools.wraps(body)
    def call_routine(*arguments: Any) -> Any:
        return call(specialise(*map(shape_of, arguments)), *values_in(arguments))

    return cast(Callable[P, R], call_routine)


def call(function: Compiled, *arguments: Value) -> Any:
    emitter = current()
    emitter.imports[function.name] = function
    record = _record_type(function.returns)
    returned = emitter.call(function.name, record, as_arguments(arguments), "nounwind")
    return _unpack(returned, function.returns, function.may_abort)


def pointer_to(function: Compiled) -> Value:
    """Its address, for `call_pointer`. The linker fills it in, so the code stays the same from one run to the next."""
    emitter = current()
    emitter.imports[function.name] = function
    emitter.declarations.setdefault(function.name, f"declare void @{function.name}()")
    return Value(f"@{function.name}", POINTER)


def call_pointer(pointer: Value, returns: object, *arguments: Value | Struct) -> Any:
    """Call the function at an address. `returns` is a type, a struct class or None."""
    shape = _as_shape(returns)
    typed = ", ".join(value.typed_ir for value in values_in(arguments))
    return _unpack(current().expression(f"call {_record_type(shape)} {pointer.ir}({typed})"), shape, may_abort=True)


def _as_shape(parameter: Any) -> Any:
    if isinstance(parameter, Type):
        return ValueShape(parameter)
    if isinstance(parameter, type) and issubclass(parameter, Struct):
        return ValueShape(POINTER, struct=parameter)
    return parameter


def _wrap(shape: ValueShape, value: Value) -> object:
    return shape.struct(value) if shape.struct else value


def _record_type(returns: Hashable) -> str:
    types = ["i1"]
    rebuild(returns, lambda shape: types.append(shape.type.ir(shape.elements)))
    return f"{{{', '.join(types)}}}"


def _finish(emitter: Emitter, variables: list[Variable]) -> str:
    """Emit the function's two ends, and return its result type."""
    place(emitter.exit)
    values = [variable.value for variable in variables]
    record_type = f"{{{', '.join(['i1', *(value.ir_type for value in values)])}}}"
    record = "zeroinitializer"
    for index, value in enumerate(values, 1):
        record = emitter.expression(f"insertvalue {record_type} {record}, {value.typed_ir}, {index}")
    emitter.end_block(f"ret {record_type} {record}", emitter.aborted)
    record = emitter.expression(f"insertvalue {record_type} zeroinitializer, i1 true, 0")
    emitter.block.terminator = f"ret {record_type} {record}"
    return record_type


def _unpack(record: str, returns: Hashable, may_abort: bool) -> Any:
    typed = f"{_record_type(returns)} {record}"
    if may_abort:
        with when(emit(f"extractvalue {typed}, 0", BOOL), unlikely=True):
            abort()
    indices = itertools.count(1)
    return rebuild(
        returns, lambda shape: _wrap(shape, emit(f"extractvalue {typed}, {next(indices)}", shape.type, shape.elements))
    )
