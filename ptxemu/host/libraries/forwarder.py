"""The machine code of the libraries: `forwarder.s` once, and for each exported function a jump to it."""

import struct
from collections.abc import Sequence
from pathlib import Path

from ptxemu.host.libraries.catalogue import Library, first_number
from ptxemu.host.libraries.elf import PAGE, SharedObject

SERVER_VARIABLE = "PTXEMU_SERVER"
SERVER_NAME_BYTES = 32
SONAME = "libptxemu-forwarder.so"

IMPORTS = (
    *("close", "getenv", "pthread_getspecific", "pthread_key_create", "pthread_setspecific", "strncpy"),
    *("dlopen", "dlsym", "free", "fwrite", "malloc", "mmap", "mprotect", "munmap", "open", "pthread_create", "stdout"),
)
"""What it takes from the C library: for itself, and for the server to call."""
BIRTH_OFFSET, MARK_OFFSET = 256, 264
"""How far after `imports` those two labels are."""

_ROUTINES = "ptxemu_forward", "ptxemu_push_configuration", "ptxemu_pop_configuration"
_NOT_FORWARDED = {"__cudaPushCallConfiguration": 1, "__cudaPopCallConfiguration": 2}
_ENTRY = struct.Struct("<BI2si5x")


def assembled(source: Path, imports: Sequence[str]) -> bytes:
    """A page of code, which finds the address of each import at the label `import_NAME`."""
    from ptxemu.jit.compiler import assemble_native

    labels = "".join(f".set import_{name}, imports + {8 * index}\n" for index, name in enumerate(imports))
    return assemble_native(source.read_text("ascii") + labels)[:PAGE]


def forwarder() -> bytes:
    code = assembled(Path(__file__).with_suffix(".s"), IMPORTS)
    on_load, unwinding, *routines = struct.unpack_from("<5I", code)
    exports, needs = dict(zip(_ROUTINES, routines, strict=True)), ["libc.so.6", "libdl.so.2", "libpthread.so.0"]
    return SharedObject(SONAME, code, exports, IMPORTS, needs, on_load=on_load, unwinding=unwinding).image()


def stand_in(library: Library) -> bytes:
    offsets = {name: index * _ENTRY.size for index, name in enumerate(library.exports)}
    size = len(offsets) * _ENTRY.size
    import_at = size + -size % PAGE
    code = b""
    for number, (name, offset) in enumerate(offsets.items(), first_number(library)):
        # mov eax, NUMBER; jmp [rip + ROUTINE]. The two take 11 bytes.
        routine_at = import_at + 8 * _NOT_FORWARDED.get(name, 0)
        code += _ENTRY.pack(0xB8, number, b"\xff\x25", routine_at - (offset + 11))
    return SharedObject(library.soname, code, offsets, _ROUTINES, [SONAME], library.has_symbol_versions).image()
