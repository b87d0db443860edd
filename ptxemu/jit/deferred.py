"""Values that are computed only where something needs their bits."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ptxemu.jit.emitter import Label, current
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


class _WithNan(Deferred):
    def __init__(self, number: Value, nan: Value, type: Type) -> None:
        super().__init__(type, number.count)
        self._number, self._nan = number, nan

    def compute(self) -> Value:
        return where(self._number != self._number, self._nan, self._number).view(self.type)

    @property
    def any_nan(self) -> Value:
        return self._number if self.type.is_float else self

    def view(self, type: Type) -> Value:
        return _WithNan(self._number, self._nan, type) if type.bits == self.type.bits else super().view(type)


def replace_nan(number: Value, nan: Value) -> Value:
    """`nan` wherever the float is a NaN. It costs nothing if the result only feeds more arithmetic."""
    return _WithNan(number.any_nan, nan, number.type)


class _UnlessNan(Deferred):
    def __init__(self, number: Value, report: Callable[[Value], None], type: Type) -> None:
        super().__init__(type, number.count)
        self._number, self._report = number, report

    def compute(self) -> Value:
        self._report(self._number != self._number)
        return self._number.view(self.type)

    @property
    def any_nan(self) -> Value:
        return self._number if self.type.is_float else self

    def view(self, type: Type) -> Value:
        return _UnlessNan(self._number, self._report, type) if type.bits == self.type.bits else super().view(type)


@contextmanager
def hoping_for_no_nan(report: Callable[[Value], None]) -> Iterator[None]:
    """Lets `unless_nan` succeed. What that returns must be `settled` before the block ends."""
    emitter = current()
    outer, emitter.report_nan = emitter.report_nan, report
    yield
    emitter.report_nan = outer


def unless_nan(number: Value) -> Value | None:
    """The float, if whoever is emitting will start again should its bits turn out to be needed, and a NaN's."""
    report = current().report_nan
    return _UnlessNan(number.any_nan, report, number.type) if report else None


def settled(value: Value) -> Value:
    return value.compute() if isinstance(value, _UnlessNan) else value
