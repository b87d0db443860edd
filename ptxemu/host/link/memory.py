"""The program's memory. The kernel does the copying, so a wild pointer is an error and harms nobody."""

import ctypes
import errno
import struct
from collections.abc import Callable, Sequence

from ptxemu.base import limits
from ptxemu.base.errors import LaunchError
from ptxemu.host.link.channel import Disconnected
from ptxemu.host.status import ApiError, Status, check_limit, require
from ptxemu.runtime.pages import Bytes, host_address, host_bytes

_PAGE = 4096
_PIECES_AT_ONCE = 1024
_BYTES_AT_ONCE = 1 << 30
_PIECE = struct.Struct("<QQ")

_libc = ctypes.CDLL(None, use_errno=True)
_READ, _WRITE = _libc.process_vm_readv, _libc.process_vm_writev
_PIECES = ctypes.c_char_p, ctypes.c_ulong
for _function in _READ, _WRITE:
    _function.argtypes = ctypes.c_int, *_PIECES, *_PIECES, ctypes.c_ulong  # A pid, ours, the program's, and flags
    _function.restype = ctypes.c_ssize_t


class ClientMemory:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.is_gone = False
        """Once it is, the pid may be another process's."""
        self.behind_guard: Callable[[int, Bytes, bool], bool] | None = None
        """If a tool shuts pages, this reads or else writes the bytes at an address in spite of that, if it can."""

    def read(self, address: int, size: int) -> bytes:
        if size <= _PAGE:
            return self.gather([(address, size)])
        check_limit(size, limits.MAX_IMAGE_BYTES, "bytes in an image")
        # In parts, so that a wild size fails before it takes much room.
        step = 256 * _PAGE
        return b"".join(self.gather([(address + at, min(step, size - at))]) for at in range(0, size, step))

    def gather(self, pieces: Sequence[tuple[int, int]]) -> bytes:
        """The bytes at each address and size, end to end."""
        data = (ctypes.c_char * (total := sum([size for _, size in pieces])))()
        if len(pieces) <= _PIECES_AT_ONCE and total <= _BYTES_AT_ONCE:
            self._move(_READ, ctypes.addressof(data), pieces, total)
        else:
            self._move_pieces(_READ, ctypes.addressof(data), pieces)
        return data.raw

    def write(self, address: int, data: bytes) -> None:
        copy = (ctypes.c_char * len(data)).from_buffer_copy(data)
        self._move(_WRITE, ctypes.addressof(copy), [(address, len(data))], len(data))

    def read_into(self, array: Bytes, pieces: Sequence[tuple[int, int]]) -> None:
        """Fill a contiguous array from the pieces."""
        assert array.flags.c_contiguous and array.size == sum(size for _, size in pieces)
        self._move_pieces(_READ, host_address(array), pieces)

    def write_from(self, array: Bytes, pieces: Sequence[tuple[int, int]]) -> None:
        assert array.flags.c_contiguous and array.size == sum(size for _, size in pieces)
        self._move_pieces(_WRITE, host_address(array), pieces)

    def write_string(self, address: int, room: int, text: bytes) -> None:
        """As much of it as fits, and a zero."""
        require(room > 0, "there is no room for the text")
        self.write(address, text[: room - 1] + b"\0")

    def check_readable(self, address: int, size: int) -> None:
        """Only the first byte and the last."""
        self.gather([(address, 1), (address + size - 1, 1)])

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read(address, 8 * count)
        return struct.unpack(f"<{count}Q", data)

    def string(self, address: int, longest: int = limits.MAX_STRING_BYTES) -> bytes:
        """What lies before the next zero. It is read by the page, since the one after it may not exist."""
        parts, start = [], address
        while True:
            page = self.read(address, _PAGE - address % _PAGE)
            text, zero, _ = page.partition(b"\0")
            check_limit(address + len(text) - start, longest, "bytes in a string")
            parts.append(text)
            if zero:
                return b"".join(parts)
            address += len(page)

    def _move_pieces(self, function: "ctypes._NamedFuncPointer", ours: int, pieces: Sequence[tuple[int, int]]) -> None:
        """One system call takes only so many pieces and bytes."""
        batch: list[tuple[int, int]] = []
        total = 0
        for address, size in pieces:
            while size:
                part = min(size, _BYTES_AT_ONCE - total)
                batch.append((address, part))
                address, size, total = address + part, size - part, total + part
                if total == _BYTES_AT_ONCE or len(batch) == _PIECES_AT_ONCE:
                    self._move(function, ours, batch, total)
                    ours, batch, total = ours + total, [], 0
        if batch:
            self._move(function, ours, batch, total)

    def _move(
        self, function: "ctypes._NamedFuncPointer", ours: int, pieces: Sequence[tuple[int, int]], total: int
    ) -> None:
        if self.is_gone:
            raise Disconnected
        theirs = b"".join([_PIECE.pack(address % (1 << 64), size) for address, size in pieces])
        moved = function(self._pid, _PIECE.pack(ours, total), 1, theirs, len(pieces), 0)
        if moved == total:
            return
        if moved < 0 and ctypes.get_errno() == errno.ESRCH:
            raise Disconnected
        if moved < 0 and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS, errno.EACCES):
            raise LaunchError(
                f"this system does not let ptxemu read the memory of process {self._pid}",
                notes=["it takes `process_vm_readv`, and the permission that a debugger needs for its own child"],
                hint="kernel.yama.ptrace_scope must be 0 or 1; in a container, try `--cap-add SYS_PTRACE`",
            )
        if self.behind_guard and len(pieces) > 1:
            for piece in pieces:
                self._move(function, ours, [piece], piece[1])
                ours += piece[1]
            return
        if self.behind_guard and self.behind_guard(pieces[0][0], host_bytes(ours, total), function is _WRITE):
            return
        verb = "read" if function is _READ else "write"
        raise ApiError(Status.INVALID_VALUE, f"the program cannot {verb} {total} bytes at {pieces[0][0]:#x}")
