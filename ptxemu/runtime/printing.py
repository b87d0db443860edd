"""Device `printf`. A GPU only gathers the values and the host's C library formats them, so this follows glibc."""

from __future__ import annotations

import math
import re
import struct
from typing import NamedTuple, NoReturn

from ptxemu.base import limits
from ptxemu.base.data_model import long_bits
from ptxemu.base.errors import FaultKind
from ptxemu.runtime import faults
from ptxemu.runtime.thread_memory import ThreadMemory

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0']*+)(?P<width>\*|[0-9]{1,9})?(?:\.(?P<precision>\*|[0-9]{0,9}))?"
    r"(?P<length>hh|h|ll|[lzjtL])?(?P<letter>[diuoxXcspfFeEgGaA%])"
)
_INTEGER_BITS = {"h": 16, None: 32, "l": 64, "ll": 64}
_RADIXES = {"x": "x", "X": "x", "p": "x", "o": "o"}
_MOST_VALUES = 32
# A wider field would only go further past the limit on output.
_WIDEST = 2 * limits.MAX_PRINTED_BYTES

_KNOWN_ON_A_GPU = "it knows only the sizes `h`, `l` and `ll`, and neither `'` nor `.*`: print a `size_t` with `%llu`"
_PRINT_LESS = "is `printf` in an endless loop? If not, print from fewer threads"


class Conversion(NamedTuple):
    """One `%...` of a format, with its value."""

    flags: str
    width: int
    precision: int | None
    letter: str
    value: int | float | str

    def __str__(self) -> str:
        """Zeros pad between a number's sign or radix and its digits, and spaces pad outside."""
        value, zeros = self.value, "0" in self.flags and "-" not in self.flags
        if isinstance(value, str):
            prefix, digits, zeros = "", value, False
        elif isinstance(value, float):
            prefix, digits = self._float(value)
            zeros &= math.isfinite(value)
        else:
            prefix, digits = self._integer(value)
            zeros &= self.precision is None
        text = prefix + (digits.rjust(self.width - len(prefix), "0") if zeros else digits)
        text = text.upper() if self.letter.isupper() else text
        return text.ljust(self.width) if "-" in self.flags else text.rjust(self.width)

    def _sign(self, negative: bool) -> str:
        return "-" if negative else next((flag for flag in "+ " if flag in self.flags), "")

    def _integer(self, value: int) -> tuple[str, str]:
        radix = _RADIXES.get(self.letter, "d")
        digits = format(abs(value), radix).lstrip("0").rjust(1 if self.precision is None else self.precision, "0")
        marked = "#" in self.flags or self.letter == "p"
        if marked and radix == "o" and not digits.startswith("0"):
            digits = "0" + digits
        prefix = self._sign(value < 0) if self.letter in "dip" else ""
        if marked and radix == "x" and value != 0:
            prefix += "0x"
        return prefix, digits

    def _float(self, value: float) -> tuple[str, str]:
        sign, point = self._sign(math.copysign(1, value) < 0), "#" in self.flags
        if not math.isfinite(value):
            return sign, str(abs(value))
        if self.letter in "aA":
            return sign + "0x", _hexadecimal(abs(value), self.precision, point)
        precision = 6 if self.precision is None else self.precision
        return sign, format(abs(value), f"{'#' if point else ''}.{precision}{self.letter}")


def _hexadecimal(value: float, precision: int | None, point: bool) -> str:
    significand, exponent = value.hex()[2:].split("p")
    whole, fraction = significand.split(".")
    fraction = fraction.rstrip("0")
    if precision is not None and precision < len(fraction):
        rounded = f"{round(float.fromhex(significand) * 16**precision):0{precision + 1}x}"
        whole, fraction = rounded[0], rounded[1:]
    fraction = fraction.ljust(precision or 0, "0")
    return f"{whole}{'.' if fraction or point else ''}{fraction}p{exponent}"


class _Values:
    """The caller's buffer of arguments, each aligned to its size. `count` have been taken."""

    def __init__(self, memory: ThreadMemory, address: int) -> None:
        self._memory, self._address = memory, address
        self.count = 0

    def take(self, code: str) -> int | float:
        size = struct.calcsize(code)
        start = self._address + -self._address % size
        self._address, self.count = start + size, self.count + 1
        value: int | float = struct.unpack(code, self._memory.read(start, size))[0]
        return value


def printf(memory: ThreadMemory, format_address: int, values_address: int) -> int:
    """Print for one thread. As on the device, the result counts values, not characters."""
    if memory.execution.system_calls["vprintf"] > limits.MAX_PRINTF_CALLS:
        message = f"the kernel's threads called `printf` more than {limits.MAX_PRINTF_CALLS} times"
        _fault(memory, "output-limit", message, _PRINT_LESS)
    if not format_address:
        return -1
    text, values = memory.string(format_address).decode("latin-1"), _Values(memory, values_address)
    position = 0
    for match in _CONVERSION.finditer(text):
        _emit(memory, text[position : match.start()])
        position = match.end()
        if "'" in match["flags"] or match["precision"] == "*" or match["length"] not in _INTEGER_BITS:
            _fault(memory, "invalid-operand", f"a GPU's `printf` prints garbage for `{match[0]}`", _KNOWN_ON_A_GPU)
        piece = "%" if match["letter"] == "%" else _conversion(match, values, memory)
        if values.count > _MOST_VALUES:
            message = f"a GPU's `printf` prints garbage after {_MOST_VALUES} values"
            _fault(memory, "invalid-operand", message, "print them in several calls")
        _emit(memory, piece)
    _emit(memory, text[position:])
    return values.count


def _conversion(match: re.Match[str], values: _Values, memory: ThreadMemory) -> Conversion:
    flags, width_text, precision_text, length, letter = match.groups()
    width = int(values.take("i") if width_text == "*" else width_text or 0)
    precision = None if precision_text is None else min(int(precision_text or 0), _WIDEST)
    value: int | float | str
    if letter == "c":
        value = chr(int(values.take("I")) & 0xFF)
    elif letter == "s" and (address := int(values.take("Q"))):
        value = memory.string(address, precision).decode("latin-1")
    elif letter == "s":
        value = "(null)" if precision is None or precision >= len("(null)") else ""
    elif letter == "p":
        value = values.take("Q") or "(nil)"
    elif letter in "diuoxX":
        source = memory.execution.program.source_at(memory.warp.pc)
        bits = long_bits(source) if length == "l" else _INTEGER_BITS[length]
        bias = 1 << (bits - 1) if letter in "di" else 0
        value = (values.take("Q" if bits == 64 else "I") + bias) % (1 << bits) - bias
    else:
        value = values.take("d")
    return Conversion(flags + "-" if width < 0 else flags, min(abs(width), _WIDEST), precision, letter, value)


def _emit(memory: ThreadMemory, piece: str | Conversion) -> None:
    stdout = memory.execution.stdout
    room = limits.MAX_PRINTED_BYTES - len(stdout)
    data = str(piece).encode("latin-1")
    stdout += data[:room]
    if len(data) > room:
        _fault(memory, "output-limit", f"the kernel printed more than {limits.MAX_PRINTED_BYTES} bytes", _PRINT_LESS)


def _fault(memory: ThreadMemory, kind: FaultKind, message: str, hint: str) -> NoReturn:
    raise faults.make_fault(memory.execution, memory.warp, 1 << memory.lane, kind, message, hint=hint)
