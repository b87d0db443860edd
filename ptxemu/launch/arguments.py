"""Packs a launch's arguments into the bytes of the kernel's parameters."""

from __future__ import annotations

import abc
import contextlib
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base import limits
from ptxemu.base.errors import LaunchError
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES
from ptxemu.jit import round_up
from ptxemu.launch.arrays import Allocate, ArrayPlacer, Pointer, as_array, view_of
from ptxemu.launch.cpp_types import CppType, parse_type
from ptxemu.launch.given import Given
from ptxemu.runtime.device import Device

ADDRESS_BYTES = 8
_SMALL_FLOATS = "f16", "bf16", "e4m3", "e5m2"

AddressOf = Callable[[NDArray[Any]], int]


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter. `type` is PTX's name for its elements, of which an array or a struct has several."""

    name: str
    type: str
    size: int
    alignment: int
    offset: int
    cpp_type: str | None = None

    @property
    def is_array(self) -> bool:
        return self.size != TYPES[self.type].size

    def __str__(self) -> str:
        if self.cpp_type:
            return f"{self.name}: {self.cpp_type}"
        return f"{self.name}: .{self.type}" + f"[{self.size // TYPES[self.type].size}]" * self.is_array


class Description(abc.ABC):
    """What a device is told about some arrays: a parameter of `size` bytes, such as a tensor map or a handle."""

    size: int = ADDRESS_BYTES
    alignment: int = ADDRESS_BYTES

    @abc.abstractmethod
    def arrays(self) -> Sequence[NDArray[Any]]:
        """The arrays that need device addresses."""

    @abc.abstractmethod
    def encode(self, address_of: AddressOf, given: Given) -> bytes:
        """Its value as a parameter of an emulated launch."""


class Descriptor:
    """The user's side of a `Description`, such as a `Texture`. It checks its options, and then shows nothing."""

    def __init__(self, description: Description) -> None:
        self._description = description

    def __repr__(self) -> str:
        return f"<ptxemu.{type(self).__name__} {self._description}>"


def description_of(argument: Descriptor | Description) -> Description:
    return argument._description if isinstance(argument, Descriptor) else argument  # noqa: SLF001


def flag(name: str, value: Any) -> bool:
    """A descriptor's option. Any text would be true, even "no"."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise LaunchError(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


class _Field(NamedTuple):
    """Bytes that can be known only once every array has its address."""

    size: int
    alignment: int
    encode: Callable[[], bytes]


Describe = Callable[[Description, AddressOf], bytes]


def given_to(device: Device, parameters: Sequence[Parameter], arguments: Sequence[Any]) -> Given:
    placer = ArrayPlacer()
    given = Given(device, arrays=placer.named)
    given.window = pack_arguments(
        parameters, arguments, given.lend, lambda each, where: each.encode(where, given), placer
    )
    return given


def pack_arguments(
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    allocate: Allocate,
    describe: Describe,
    placer: ArrayPlacer | None = None,
) -> NDArray[np.uint8]:
    """The parameters' bytes, for any device. It gives memory its addresses, and descriptors their values."""
    if not isinstance(arguments, list | tuple):
        raise LaunchError(f"the arguments must be a list or a tuple, not {type(arguments).__name__}")
    if len(arguments) != len(parameters):
        listed = ", ".join(map(str, parameters))
        missing = parameters[len(arguments)].name if len(arguments) < len(parameters) else None
        message = f"the kernel takes {len(parameters)} argument{'s' * (len(parameters) != 1)}, not {len(arguments)}"
        raise LaunchError(message, parameter=missing, notes=[f"its parameters are {listed}"] * bool(parameters))
    packer, fields = _Packer(describe, placer or ArrayPlacer()), []
    for parameter, argument in zip(parameters, arguments, strict=True):
        try:
            fields.append(packer.argument(parameter, argument))
        except LaunchError as error:
            raise LaunchError(
                f"parameter `{parameter.name}`: {error.message}", parameter=parameter.name, hint=error.hint
            ) from None
    packer.placer.place(allocate)
    window = bytearray(parameters[-1].offset + parameters[-1].size if parameters else 0)
    for parameter, field in zip(parameters, fields, strict=True):
        window[parameter.offset : parameter.offset + field.size] = field.encode()
    return np.frombuffer(window, np.uint8)


class _Packer:
    def __init__(self, describe: Describe, placer: ArrayPlacer) -> None:
        self.describe, self.placer = describe, placer

    def argument(self, parameter: Parameter, value: Any) -> _Field:
        if parameter.cpp_type:
            value = _as_declared(value, parse_type(parameter.cpp_type), parameter.cpp_type)
        if _is_number(value) and not parameter.is_array:
            return _fixed(_convert(value, parameter.type))
        if isinstance(value, int | float) and not isinstance(value, bool | np.generic):
            hint = "give its fields as a tuple, or on the command line as `struct:FIELD+FIELD`"
            raise LaunchError(f"it is an array or a struct of {parameter.size} bytes, not a number", hint=hint)
        is_address = isinstance(value, np.ndarray | Pointer | list | None) or hasattr(value, "__dlpack__")
        if is_address and TYPES[parameter.type].is_float:
            hint = "an array is passed by address; `.item()` gives its one element"
            raise LaunchError(f"a `.{parameter.type}` takes a number, not an address", hint=hint)
        field = self._field(value, f"`{parameter.name}`")
        # A struct ends in more padding if it is declared with more alignment than its fields need.
        padded = isinstance(value, tuple) and round_up(field.size, parameter.alignment) == parameter.size
        if field.size != parameter.size and not padded:
            what = "an address" if is_address else f"this {type(value).__name__}"
            raise LaunchError(f"it is {parameter.size} bytes, but {what} is {field.size}")
        return field

    def _field(self, value: Any, name: str) -> _Field:
        if name.count("[") > limits.MAX_NESTING:
            raise LaunchError(f"its lists and tuples are nested more than {limits.MAX_NESTING} deep")
        if isinstance(value, Pointer):
            return self._address(view_of(value), name)
        if (array := as_array(value)) is not None:
            if not array.flags.c_contiguous:
                hint = "pass a copy from `np.ascontiguousarray`, or `ptxemu.Pointer(view)` for its address as it is"
                raise LaunchError("the array is not C-contiguous, and a kernel sees only its address", hint=hint)
            return self._address(array, name)
        match value:
            case None:
                return _fixed(bytes(ADDRESS_BYTES))
            case bytes() | bytearray() | memoryview():
                return _fixed(bytes(value), alignment=1)
            case np.generic() if not isinstance(value, np.str_) and not value.dtype.hasobject:
                return _fixed(value.tobytes(), alignment=np.dtype(value.dtype, align=True).alignment)
            case bool():
                return _fixed(bytes([value]))
            case int() | float():
                raise LaunchError(
                    f"the size of {value!r} is not known here", hint="give it a type, as in `np.int32(5)`"
                )
            case tuple():
                return _struct([self._field(each, f"{name}[{index}]") for index, each in enumerate(value)])
            case list():
                return self._table(value, name)
            case Descriptor() | Description():
                return self._described(description_of(value), name)
        raise LaunchError(f"a {type(value).__name__} cannot be passed to a kernel")

    def _address(self, array: NDArray[Any], name: str) -> _Field:
        self.placer.include(array, name)
        return _address_field(lambda: self.placer.address(array))

    def _described(self, description: Description, name: str) -> _Field:
        for array in description.arrays():
            self.placer.include(array, name)
        return _Field(description.size, description.alignment, lambda: self.describe(description, self.placer.address))

    def _table(self, items: list[Any], name: str) -> _Field:
        if any(isinstance(item, numbers.Number) for item in items):
            raise LaunchError("a list is a table of addresses, but this one holds numbers", hint="make it an array")
        contents = _struct([self._field(item, f"{name}[{index}]") for index, item in enumerate(items)])
        table = np.zeros(contents.size, np.uint8)
        field = self._address(table, f"the table {name}")

        def encode() -> bytes:
            table[:] = np.frombuffer(contents.encode(), np.uint8)
            return field.encode()

        return field._replace(encode=encode)


def _as_declared(value: Any, declared: CppType, spelling: str) -> Any:
    """Arrays are held to the C++ type. A number for a `half`, which PTX knows only as bytes, becomes one."""
    if isinstance(value, list) and declared.depth > 1:
        for item in value:
            _as_declared(item, declared._replace(depth=declared.depth - 1), spelling)
    elif (array := view_of(value) if isinstance(value, Pointer) else as_array(value)) is not None:
        declared.check_array(getattr(value, "dtype", array.dtype), spelling)
    elif not declared.depth and declared.scalar in _SMALL_FLOATS and _is_plain_number(value):
        return _as_small_float(value, str(declared.scalar), spelling)
    return value


def _is_plain_number(value: Any) -> bool:
    """NumPy's integers stand for the bits."""
    return _is_number(value) and not isinstance(value, np.integer)


def _as_small_float(value: Any, type_name: str, spelling: str) -> bytes:
    with np.errstate(all="ignore"), contextlib.suppress(OverflowError):
        rounded = np.array(value if isinstance(value, np.generic) else float(value)).astype(dtype_of(TYPES[type_name]))
        if math.isfinite(rounded) or str(float(rounded)) == str(float(value)):
            return rounded.tobytes()
    raise LaunchError(f"{value} does not fit in a `{spelling}`")


def _fixed(data: bytes, alignment: int | None = None) -> _Field:
    return _Field(len(data), alignment or len(data), lambda: data)


def _address_field(address: Callable[[], int]) -> _Field:
    return _Field(ADDRESS_BYTES, ADDRESS_BYTES, lambda: address().to_bytes(ADDRESS_BYTES, "little"))


def _struct(fields: Sequence[_Field]) -> _Field:
    alignment, size, offsets = max((field.alignment for field in fields), default=1), 0, []
    for field in fields:
        offsets.append(round_up(size, field.alignment))
        size = offsets[-1] + field.size
    size = round_up(size, alignment)

    def encode() -> bytes:
        data = bytearray(size)
        for offset, field in zip(offsets, fields, strict=True):
            data[offset : offset + field.size] = field.encode()
        return bytes(data)

    return _Field(size, alignment, encode)


def _is_number(value: Any) -> bool:
    """The scalars of ml_dtypes, such as bf16, are not registered as `numbers.Real`."""
    if isinstance(value, np.generic):
        return not isinstance(value, np.flexible | np.complexfloating)
    return isinstance(value, numbers.Real)


def _convert(value: Any, type_name: str) -> bytes:
    """A number as a parameter's type. Compilers declare every integer as unsigned, so those may be negative."""
    type = TYPES[type_name]
    is_whole = isinstance(value, numbers.Integral | np.bool_)
    keeps_bits = not is_whole if type.kind == "b" else type.is_float and isinstance(value, np.floating)
    if keeps_bits and isinstance(value, np.generic) and value.itemsize == type.size:
        return value.tobytes()
    if type.is_float or (type.kind == "b" and not is_whole and type.bits in (16, 32, 64)):
        try:
            with np.errstate(over="raise", under="ignore"):
                return np.array(value).astype(np.float64).astype(f"f{type.size}").tobytes()
        except (FloatingPointError, OverflowError):
            raise LaunchError(f"{value} does not fit in a `.{type}`") from None
    if not is_whole and not float(value).is_integer():
        raise LaunchError(f"{value} is not a whole number, but the parameter is `.{type}`")
    if not -(1 << (type.bits - 1)) <= (number := int(value)) < (1 << (type.bits - type.is_signed)):
        raise LaunchError(f"{value} does not fit in a `.{type}`")
    return (number % (1 << type.bits)).to_bytes(type.size, "little")
