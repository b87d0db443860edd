"""The types that a function of the API declares its parameters with, and how each gets from C to Python.

    Int, UInt, Size, Address, Float...   a number
    str                                  a C string
    a subclass of `Handle`               the object that the number stands for
    a `ctypes.Structure`                 a struct, by value
    tuple[UInt, UInt, UInt]              several parameters in a row, as one
    In[T]                                a pointer to a T, which has been read
    Out[T]                               a pointer to one T or to several, to `get`, `set`, `read` or `write`

A null pointer or handle fails the call before it starts, unless the type is `... | None`.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from ptxemu.base.limits import MAX_ARRAY_LENGTH
from ptxemu.host.core.call import Call
from ptxemu.host.core.handles import Handle
from ptxemu.host.link.channel import FLOAT_REGISTERS, INTEGER_REGISTERS, STACK_WORDS
from ptxemu.host.status import ApiError, Status, check_limit, require

_T = TypeVar("_T")
_Held = TypeVar("_Held", bound=Handle)

UChar = Annotated[int, "B"]
Int = Annotated[int, "i"]
UInt = Annotated[int, "I"]
Long = Annotated[int, "q"]
Size = Annotated[int, "Q"]
Address = Size
Float = Annotated[float, "f"]
In = Annotated[_T, "*"]

_WORD = struct.Struct("<Q")
_FINDERS: dict[type, Callable[[Call, int], Any]] = {}


class Codec(NamedTuple):
    """How a type lies in memory. `decode` takes a call, some bytes and an offset into them."""

    size: int
    decode: Callable[[Call, bytes, int], Any]
    encode: Callable[[Call, Any], bytes]
    is_float: bool = False


class Out(Generic[_T]):
    def __init__(self, call: Call, address: int, codec: Codec) -> None:
        self._call, self.address, self._codec = call, address, codec

    def get(self) -> _T:
        return self.read(1)[0]

    def set(self, value: _T) -> None:
        self._call.memory.write(self.address, self._codec.encode(self._call, value))

    def read(self, count: int) -> list[_T]:
        require(count >= 0, f"there cannot be {count} elements")
        check_limit(count, MAX_ARRAY_LENGTH, "elements in an array")
        data = self._call.memory.read(self.address, count * self._codec.size)
        return [self._codec.decode(self._call, data, at) for at in range(0, len(data), self._codec.size)]

    def write(self, values: Sequence[_T]) -> None:
        self._call.memory.write(self.address, b"".join(self._codec.encode(self._call, each) for each in values))


def pointer_to(type: Any, call: Call, address: int) -> Out[Any]:
    """For a pointer that was not a parameter, such as one in a struct."""
    return Out(call, address, codec_of(type))


def finder(kind: type[_Held]) -> Callable[[Callable[[Call, int], _Held]], Callable[[Call, int], _Held]]:
    """For a kind of handle that other numbers can stand for too, as 0 does for a stream."""
    return lambda find: _FINDERS.setdefault(kind, find)


def decoders_for(parameters: Sequence[Any]) -> list[tuple[Callable[[Call, bytes, Any], Any], Any]]:
    """For each type, a function that takes the argument from a request, and the place to give it.

    This is the calling convention of x86-64, provided that no struct of up to 16 bytes holds a float.
    """
    integers, floats, stack = list(INTEGER_REGISTERS), list(FLOAT_REGISTERS), list(STACK_WORDS)

    def decoder_for(declared: Any) -> tuple[Callable[[Call, bytes, Any], Any], Any]:
        if typing.get_origin(declared) is tuple:
            return _decode_several, [decoder_for(each) for each in typing.get_args(declared)]
        codec = codec_of(declared)
        words, registers = (codec.size + 7) // 8, floats if codec.is_float else integers
        free = registers if words <= min(2, len(registers)) else stack
        assert words <= len(free), "the forwarder sends too little of the stack for this function"
        place, free[:] = free[0], free[words:]
        return codec.decode, place

    return [decoder_for(each) for each in parameters]


def _decode_several(call: Call, request: bytes, decoders: Any) -> tuple[Any, ...]:
    return tuple(decode(call, request, place) for decode, place in decoders)


@functools.cache
def codec_of(declared: Any) -> Codec:
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    if origin is Annotated and parts[-1] == "*":
        target = codec_of(Annotated[parts[:-1]] if parts[2:] else parts[0])
        return _pointer(lambda call, address: Out(call, address, target).get())
    if origin is Annotated:
        return _number(parts[1])
    if origin in (typing.Union, types.UnionType):
        return _nullable(codec_of(parts[0]))
    if origin is Out:
        target = codec_of(parts[0])
        return _pointer(lambda call, address: Out(call, address, target))
    if declared is str:
        return _pointer(_string)._replace(encode=lambda call, text: _WORD.pack(call.caller.constant(text)))
    if issubclass(declared, Handle):
        return _handle(declared)
    return Codec(
        ctypes.sizeof(declared), lambda _, data, at: declared.from_buffer_copy(data, at), lambda _, x: bytes(x)
    )


def _number(letter: str) -> Codec:
    layout, is_float = struct.Struct(f"<{letter}"), letter in "fd"

    def encode(call: Call, value: Any) -> bytes:
        if is_float:
            return layout.pack(value)
        return (int(value) % (1 << (8 * layout.size))).to_bytes(layout.size, "little")

    return Codec(layout.size, lambda _, data, at: layout.unpack_from(data, at)[0], encode, is_float)


def _pointer(follow: Callable[[Call, int], Any]) -> Codec:
    def decode(call: Call, data: bytes, at: int) -> Any:
        if not (address := _WORD.unpack_from(data, at)[0]):
            raise ApiError(Status.INVALID_VALUE, "a pointer is null")
        return follow(call, address)

    return Codec(_WORD.size, decode, lambda _, pointer: _WORD.pack(pointer.address))


def _string(call: Call, address: int) -> str:
    return call.memory.string(address).decode(errors="surrogateescape")


def _handle(kind: type[Handle]) -> Codec:
    find = _FINDERS.get(kind) or (lambda call, number: call.process.handles.find(kind, number))
    return Codec(
        _WORD.size,
        lambda call, data, at: find(call, _WORD.unpack_from(data, at)[0]),
        lambda call, handle: _WORD.pack(call.process.handles.number(handle)),
    )


def _nullable(codec: Codec) -> Codec:
    return Codec(
        _WORD.size,
        lambda call, data, at: codec.decode(call, data, at) if _WORD.unpack_from(data, at)[0] else None,
        lambda call, value: bytes(_WORD.size) if value is None else codec.encode(call, value),
    )
