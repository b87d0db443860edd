"""Control flow as `with` blocks, so that emitting code is indented like the code that it emits.

A value made inside a block cannot be used after it: carry results out in a `Variable`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu.jit.arithmetic import trailing_zeros
from ptxemu.jit.emitter import UNLIKELY, Label, current
from ptxemu.jit.types import BOOL, U32
from ptxemu.jit.values import Value, ValueLike, coerce, constant, emit, intrinsic, unify


class Variable:
    """A value that can be assigned. Its type and count are those of its first value."""

    def __init__(self, initial: Value) -> None:
        self._type, self._count = initial.type, initial.count
        self._cell = current().allocate(initial.ir_type)
        self.value = initial

    @property
    def value(self) -> Value:
        return emit(f"load {self._type.ir(self._count)}, ptr {self._cell}", self._type, self._count)

    @value.setter
    def value(self, new: ValueLike) -> None:
        current().statement(f"store {coerce(new, self._type).broadcast(self._count).typed_ir}, ptr {self._cell}")


def label(name: str = "label") -> Label:
    """A place to jump to, for control flow that does not nest."""
    return current().label(name)


def place(target: Label) -> None:
    """Fall through into a label, and go on emitting there."""
    current().end_block(f"br label %{target.name}", target)


def jump(target: Label) -> None:
    current().end_block(f"br label %{target.name}")


@contextmanager
def when(condition: Value, *, unlikely: bool = False) -> Iterator[None]:
    """`if`, on a scalar."""
    emitter = current()
    then, alternative, end = label("then"), label("else"), label("end")
    test = coerce(condition, BOOL).broadcast(1).typed_ir
    weights = UNLIKELY if unlikely else ""
    emitter.end_block(f"br {test}, label %{then.name}, label %{alternative.name}{weights}", then)
    alternative.terminator = f"br label %{end.name}"
    yield
    place(end)
    emitter.last_if = alternative, end


@contextmanager
def otherwise() -> Iterator[None]:
    """`else`, straight after a `when` block."""
    emitter = current()
    if emitter.last_if is None or emitter.last_if[1] is not emitter.block or emitter.block.lines:
        raise SyntaxError("`otherwise` must directly follow `when`")
    emitter.block, end = emitter.last_if
    yield
    place(end)
    emitter.last_if = None


class Loop:
    def __init__(self) -> None:
        self.start, self.end = label("loop"), label("done")

    def exit(self) -> None:
        jump(self.end)

    def exit_if(self, condition: Value) -> None:
        with when(condition):
            self.exit()

    def continue_if(self, condition: Value) -> None:
        with when(condition):
            jump(self.start)


@contextmanager
def forever() -> Iterator[Loop]:
    """`while True`"""
    loop = Loop()
    place(loop.start)
    yield loop
    current().end_block(f"br label %{loop.start.name}", loop.end)


@contextmanager
def for_range(stop: ValueLike, *, start: ValueLike = 0, step: int = 1) -> Iterator[Value]:
    """`for index in range(start, stop, step)`. The index is a u32 unless a bound has another type."""
    if not isinstance(start, Value) and not isinstance(stop, Value):
        start = constant(start, U32)
    start, stop = unify(start, stop)
    counter = Variable(start)
    could_wrap = (stop.type.highest if stop.literal is None else stop.literal) - 1 + step > stop.type.highest
    with forever() as loop:
        index = counter.value
        loop.exit_if(index >= stop)
        counter.value = _saturating_sum(index, step) if could_wrap else index + step
        yield index


def _saturating_sum(index: Value, step: int) -> Value:
    return intrinsic("sadd.sat" if index.type.is_signed else "uadd.sat", index, step)


@contextmanager
def for_each_bit(bits: Value) -> Iterator[Value]:
    """The position of each set bit, lowest first."""
    remaining = Variable(bits)
    with forever() as loop:
        left = remaining.value
        loop.exit_if(left == 0)
        remaining.value = left & (left - 1)
        yield trailing_zeros(left)
