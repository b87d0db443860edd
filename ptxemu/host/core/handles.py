"""What a program holds only as a number: streams, events, modules and so on."""

import itertools
from collections.abc import Iterator
from typing import ClassVar, TypeVar

from ptxemu.host.status import ApiError, Status

# Programs take handles for pointers. These are no address of the host's, and are never used twice.
new_number = itertools.count(0x7E << 48, 16).__next__


class Handle:
    if_invalid: ClassVar[int] = Status.INVALID_HANDLE
    """What a call returns if it is given a number that is not one of these."""
    number = 0


_Held = TypeVar("_Held", bound=Handle)


class Handles:
    def __init__(self) -> None:
        self._held: dict[int, Handle] = {}

    def number(self, handle: Handle) -> int:
        """It gets one when it is first shown to the program."""
        if not handle.number:
            self.add(handle, new_number())
        return handle.number

    def add(self, handle: Handle, number: int) -> None:
        handle.number, self._held[number] = number, handle

    def find(self, kind: type[_Held], number: int) -> _Held:
        if isinstance(found := self._held.get(number), kind):
            return found
        raise ApiError(kind.if_invalid, f"{number:#x} is no {kind.__name__} that exists")

    def every(self, kind: type[_Held]) -> Iterator[_Held]:
        return (each for each in list(self._held.values()) if isinstance(each, kind))

    def remove(self, handle: Handle) -> None:
        self._held.pop(handle.number, None)
