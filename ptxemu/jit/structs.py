"""Records with named fields, declared once for both emitted code and Python.

In emitted code an instance wraps a pointer: reading an attribute emits a load, and assigning one a store.
From Python, `host(address)` gives the same fields as a `Host`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from ptxemu.jit.memory import load, spill, store
from ptxemu.jit.types import POINTER, U64, Kind, Type
from ptxemu.jit.values import Value, ValueLike, coerce

_VECTOR_ALIGNMENT = 64
_CTYPES: dict[str, Any] = {
    "u1": ctypes.c_uint8, "u2": ctypes.c_uint16, "u4": ctypes.c_uint32, "u8": ctypes.c_uint64,
    "i1": ctypes.c_int8, "i2": ctypes.c_int16, "i4": ctypes.c_int32, "i8": ctypes.c_int64,
    "f4": ctypes.c_float, "f8": ctypes.c_double, "b1": ctypes.c_bool,
}  # fmt: skip


S = TypeVar("S", bound="Struct")


class Host(ctypes.Structure, Generic[S]):
    """A `Struct` as running Python reads and writes it. Pointers and links are integers."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # `tools/mypy_host.py` checks the name.


class Member:
    """What a `Struct` is made of. It learns its `offset` when the struct is declared."""

    ctype: Any
    offset: int

    @property
    def alignment(self) -> int:
        return ctypes.alignment(self.ctype)


class Struct:
    """Its members lie in the order of their declaration. `ctype` is the same record for Python."""

    SIZE: ClassVar[int]
    ALIGNMENT: ClassVar[int]
    ctype: ClassVar[type[Host[Self]]]

    def __init_subclass__(cls) -> None:
        members = {name: member for name, member in vars(cls).items() if isinstance(member, Member)}
        cls.ALIGNMENT = max(member.alignment for member in members.values())
        fields, size = [], 0

        def pad_to(alignment: int) -> int:
            if padding := -size % alignment:
                fields.append((f"_padding{size}", ctypes.c_uint8 * padding))
            return size + padding

        for name, member in members.items():
            member.offset = pad_to(member.alignment)
            fields.append((name, member.ctype))
            size = member.offset + ctypes.sizeof(member.ctype)
        cls.SIZE = pad_to(cls.ALIGNMENT)
        cls.ctype = type(cls.__name__, (Host,), {"_fields_": fields, "__slots__": ()})

    def __init__(self, pointer: Value) -> None:
        self.pointer = pointer

    def __getitem__(self, index: Value | int) -> Self:
        """The record `index` places on, as in a C array."""
        return type(self)(self.pointer + _scaled(index, self.SIZE))

    def __setattr__(self, name: str, value: object) -> None:
        if name != "pointer" and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no field {name}")
        super().__setattr__(name, value)

    def address_of(self, name: str) -> Value:
        member: Member = vars(type(self))[name]
        return self.pointer + member.offset

    @classmethod
    def host(cls, address: int) -> Host[Self]:
        """The record at a host address."""
        return cls.ctype.from_address(address)


class Field(Member):
    """A scalar or a vector. Emitted code may assume that a `fixed` one does not change under it."""

    def __init__(self, type: Type, count: int = 1, *, fixed: bool = False) -> None:
        if type.kind is Kind.BOOL and count > 1:
            raise TypeError("store a vector of flags as a bitmask")
        self.type, self.count, self.fixed = type, count, fixed
        self.ctype = _CTYPES[type.dtype] * count if count > 1 else _CTYPES[type.dtype]

    @property
    def alignment(self) -> int:
        return _VECTOR_ALIGNMENT if ctypes.sizeof(self.ctype) >= _VECTOR_ALIGNMENT else super().alignment

    def __get__(self, record: Struct, owner: object = None) -> Value:
        if record is None:
            return self
        return load(record.pointer + self.offset, self.type, self.count, invariant=self.fixed)

    def __set__(self, record: Struct, value: ValueLike) -> None:
        store(record.pointer + self.offset, coerce(value, self.type).broadcast(self.count))


class Link(Member, Generic[S]):
    """A pointer to a record, or to the first of several. The lambda lets records refer to each other."""

    def __init__(self, target: Callable[[], type[S]], *, fixed: bool = False) -> None:
        self.target, self.fixed = target, fixed
        self.ctype = ctypes.c_uint64

    def __get__(self, record: Struct, owner: object = None) -> S:
        if record is None:
            return self
        return self.target()(load(record.pointer + self.offset, POINTER, invariant=self.fixed))

    def __set__(self, record: Struct, value: S) -> None:
        store(record.pointer + self.offset, value.pointer)


class Records(Member, Generic[S]):
    """Records held inline: one, or `count` to be indexed."""

    def __init__(self, element: type[S], count: int = 1) -> None:
        self.element = element
        self.ctype = element.ctype * count if count > 1 else element.ctype

    @property
    def alignment(self) -> int:
        return self.element.ALIGNMENT

    def __get__(self, record: Struct, owner: object = None) -> S:
        return self if record is None else self.element(record.pointer + self.offset)


class Array:
    """Numbers in memory, indexed at run time. The index is not checked."""

    def __init__(self, pointer: Value, type: Type) -> None:
        self.pointer, self.type = pointer, type

    @classmethod
    def of(cls, vector: Value) -> Self:
        """A copy of a vector. In a loop, this is quicker to index than the vector itself."""
        return cls(spill(vector), vector.type)

    def __getitem__(self, index: Value | int) -> Value:
        return load(self.pointer + _scaled(index, self.type.size), self.type)

    def __setitem__(self, index: Value | int, value: ValueLike) -> None:
        store(self.pointer + _scaled(index, self.type.size), coerce(value, self.type))


def _scaled(index: Value | int, size: int) -> Value | int:
    return (index.to(U64) if isinstance(index, Value) else index) * size
