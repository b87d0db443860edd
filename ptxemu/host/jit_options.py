"""The options of the driver's compiler. Most steer an optimizer that ptxemu does not have; the logs matter."""

import contextlib
import enum
import struct
import time
from collections.abc import Iterator

from ptxemu.base.errors import Error, with_others
from ptxemu.host.arguments import Address, UInt, pointer_to
from ptxemu.host.core.call import Call
from ptxemu.host.status import ApiError, Refusal, require

JitArguments = tuple[UInt, Address, Address]
"""How many options there are, an array of their numbers, and one of their values."""

_KNOWN_OPTIONS = 36


class _Option(enum.IntEnum):
    WALL_TIME = 2
    INFO_LOG, INFO_LOG_BYTES, ERROR_LOG, ERROR_LOG_BYTES = range(3, 7)
    HOST_SYMBOL_COUNT = 19


class JitOptions:
    """Results are written over the values, so those of a link must last as long as it does."""

    def __init__(self, call: Call, arguments: JitArguments) -> None:
        count, numbers, values = arguments
        options = pointer_to(UInt, call, numbers).read(count)
        require(all(option < _KNOWN_OPTIONS for option in options), "an option of the JIT is unknown")
        self._memory, self._began = call.memory, time.perf_counter()
        self._values = dict(zip(options, call.memory.words(values, count), strict=True))
        self._places = {option: values + 8 * index for index, option in enumerate(options)}
        if self._values.get(_Option.HOST_SYMBOL_COUNT):
            raise Refusal("a module whose `.extern` variables are the host's")

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        complaint = ""
        try:
            yield
        except (ApiError, Error) as error:
            complaint = log_of(error)
            raise
        finally:
            self._write_log(_Option.INFO_LOG, _Option.INFO_LOG_BYTES, "")
            self._write_log(_Option.ERROR_LOG, _Option.ERROR_LOG_BYTES, complaint)
            self._give(_Option.WALL_TIME, struct.pack("<f", 1000 * (time.perf_counter() - self._began)))

    def _write_log(self, buffer: _Option, size: _Option, text: str) -> None:
        if (address := self._values.get(buffer)) and (room := self._values.get(size, 0) & 0xFFFF_FFFF):
            log = text.encode(errors="replace")
            self._memory.write_string(address, room, log)
            self._give(size, struct.pack("<Q", min(len(log), room)))

    def _give(self, option: _Option, result: bytes) -> None:
        if option in self._places:
            self._memory.write(self._places[option], result)


def log_of(error: ApiError | Error) -> str:
    return "\n".join(map(str, with_others(error))) if isinstance(error, Error) else f"error: {error.reason}"
