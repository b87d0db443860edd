"""Values that are computed only where something needs their bits."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ptxemu.jit.emitter import Label, current
from ptxemu.jit.memory import opaque
from ptxemu.jit.types import Type
from ptxemu.jit.values import Value, where


class Deferred(Value, abc.ABC):
    def __init__(self, type: Type, count: int) -> None:
        self.type, self.count, self.literal, self.zero_bits = type, count, None, 0
        self._computed: tuple[Label, str] | None = None

    @property
    def ir(self) -> str:  # type: ignore[override]
        # A name from another block may not be available in this one.
        if not self._computed or self._computed[0] is not current().block:
            self._computed = current().block, self.compute().ir
        return self._computed[1]

    @abc.abstractmethod
    def compute(self) -> Value:
        """Emit the plain value, here."""


class _MaybeNan(Deferred):
    """The bits of a float, as `type`. `remedy` sees to its NaNs, which more arithmetic could not tell apart."""

    def __init__(self, number: Value, remedy: Callable[[Value], Value], type: Type) -> None:
        super().__init__(type, number.count)
        self._number, self._remedy = number, remedy

    def compute(self) -> Value:
        return self._remedy(self._number).view(self.type)

    @property
    def any_nan(self) -> Value:
        return self._number if self.type.is_float else self

    def view(self, type: Type) -> Value:
        return self.__class__(self._number, self._remedy, type) if type.bits == self.type.bits else super().view(type)


class _UnlessNan(_MaybeNan):
    """Its remedy only reports, so it must be `settled` while someone listens."""


def replace_nan(number: Value, bits: int) -> Value:
    """These bits wherever the float is a NaN. It costs nothing if the result only feeds more arithmetic."""
    return _MaybeNan(number.any_nan, lambda plain: where(plain != plain, opaque(bits, plain.type), plain), number.type)


@contextmanager
def hoping_for_no_nan(report: Callable[[Value], None]) -> Iterator[None]:
    """Lets `unless_nan` succeed. What that returns must be `settled` before the block ends."""
    emitter = current()
    outer, emitter.report_nan = emitter.report_nan, report
    yield
    emitter.report_nan = outer


def unless_nan(number: Value) -> Value | None:
    """The float, if whoever is emitting will start again should its bits turn out to be needed, and a NaN's."""
    if (report := current().report_nan) is None:
        return None

    def reported(plain: Value) -> Value:
        report(plain != plain)
        return plain

    return _UnlessNan(number.any_nan, reported, number.type)


def settled(value: Value) -> Value:
    return value.compute() if isinstance(value, _UnlessNan) else value
