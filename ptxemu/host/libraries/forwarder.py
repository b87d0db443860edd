"""The machine code of the libraries: `forwarder.s` once, and for each exported function a jump to it."""

import struct
from pathlib import Path

from ptxemu.host.libraries.catalogue import Library, first_number
from ptxemu.host.libraries.elf import PAGE, SharedObject

SERVER_VARIABLE = "PTXEMU_SERVER"
SERVER_NAME_BYTES = 32
SONAME = "libptxemu-forwarder.so"
SOURCE = Path(__file__).with_suffix(".s")

IMPORTS = (
    *("close", "getenv", "pthread_getspecific", "pthread_key_create", "pthread_setspecific", "strncpy"),
    *("dlopen", "dlsym", "free", "fwrite", "malloc", "mmap", "mprotect", "munmap", "open", "pthread_create", "stdout"),
)
"""What it takes from the C library: for itself, and for the server to call."""
BIRTH_OFFSET, MARK_OFFSET = 256, 264
"""How far after `imports` those two labels are."""

_ENTRY = struct.Struct("<BI2si5x")


def forwarder() -> bytes:
    from ptxemu.jit.compiler import assemble_native

    labels = "".join(f".set import_{name}, imports + {8 * index}\n" for index, name in enumerate(IMPORTS))
    code = assemble_native(SOURCE.read_text("ascii") + labels)[:PAGE]
    on_load, forward, unwinding = struct.unpack_from("<3I", code)
    exports, needs = {"ptxemu_forward": forward}, ["libc.so.6", "libdl.so.2", "libpthread.so.0"]
    return SharedObject(SONAME, code, exports, IMPORTS, needs, on_load=on_load, unwinding=unwinding).image()


def stand_in(library: Library) -> bytes:
    offsets = {name: index * _ENTRY.size for index, name in enumerate(library.exports)}
    size = len(offsets) * _ENTRY.size
    import_at = size + -size % PAGE
    # mov eax, NUMBER; jmp [rip + ptxemu_forward]. The two take 11 bytes.
    code = b"".join(
        _ENTRY.pack(0xB8, number, b"\xff\x25", import_at - (offset + 11))
        for number, offset in enumerate(offsets.values(), first_number(library))
    )
    needs = [SONAME, *library.needs()]
    return SharedObject(library.soname, code, offsets, ["ptxemu_forward"], needs, library.has_symbol_versions).image()
