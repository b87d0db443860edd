"""Gets PTX out of any image that a program can load or link.

ptxemu has no use for machine code, so where a linker would hand the program a cubin, it hands it text: the units of
PTX, each after a comment that names it. The program can keep that in a file, and load it in another run.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ptxemu.base.limits import MAX_IMAGE_BYTES
from ptxemu.base.linked_source import LinkedSource, few_enough
from ptxemu.base.source import Source
from ptxemu.host.core import containers, fatbins
from ptxemu.host.core.process import Process
from ptxemu.host.status import ApiError, Refusal, Status, check_limit, require
from ptxemu.syntax import decode_source

_UNIT = "// Linked by ptxemu: "
_HEADING = re.compile(rf'^{_UNIT}("(?:[ !#-\[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{{4}})*")\n'.encode(), re.MULTILINE)
_PTX_SECTION, _FATBIN_SECTIONS = b".nv_debug_ptx_txt", (b"__nv_relfatbin", b".nv_fatbin")


def linked_image(units: Sequence[Source]) -> bytes:
    texts = (f"{_UNIT}{json.dumps(unit.name)}\n{unit.text}\n" for unit in units)
    return "".join(texts).encode(errors="replace") + b"\0"


def source_at(process: Process, address: int, name: str) -> Source:
    """An image in the program's memory, which says by itself where it ends."""
    memory = process.client.memory
    require(address, "the image is null")
    magic = memory.read(address, 4)
    if magic == fatbins.WRAPPER_MAGIC:
        return source_of_fatbins(process, fatbins.read_wrapped(memory, address))
    if magic == fatbins.FATBIN_MAGIC:
        return source_in(process, fatbins.read_fatbin(memory, address), name)
    if magic == containers.ELF_MAGIC:
        return _source_in_elf(process, lambda offset, size: memory.read(address + offset, size), name)
    return source_in(process, memory.string(address, MAX_IMAGE_BYTES), name)


def source_of_fatbins(process: Process, units: Sequence[bytes]) -> Source:
    """Those that nvcc has embedded in the program."""
    own = (unit for unit in units if len(units) == 1 or not fatbins.is_device_runtime(unit))
    return _joined(_source_in_fatbin(process, unit, f"<PTX of {process.name}>") for unit in own)


def source_in(process: Process, image: bytes, name: str) -> Source:
    if image.startswith(fatbins.FATBIN_MAGIC):
        return _source_in_fatbin(process, image, name)
    if image.startswith(containers.ELF_MAGIC):
        return _source_in_elf(process, containers.reader_of(image), name)
    before, *units = _HEADING.split(image.rstrip(b"\0"))
    if units and not before:
        named = zip(units[::2], units[1::2], strict=True)
        return LinkedSource.of(_loaded_text(text, json.loads(unit)) for unit, text in named)
    text = image if image.startswith((b"\xff\xfe", b"\xfe\xff")) else image.partition(b"\0")[0]
    require(b".version" in text.replace(b"\0", b""), f"{name} is not PTX, a fatbin or a cubin", Status.INVALID_IMAGE)
    return _loaded_text(text, name)


def read_file(process: Process, path: str) -> bytes:
    """As the program would find it."""
    whole = os.path.join(f"/proc/{process.client.pid}/cwd", path)
    try:
        require(os.path.isfile(whole), f"there is no file `{path}`", Status.FILE_NOT_FOUND)
        check_limit(os.path.getsize(whole), MAX_IMAGE_BYTES, "bytes in an image", Status.INVALID_IMAGE)
        with open(whole, "rb") as file:
            return file.read()
    except OSError as error:
        raise ApiError(Status.FILE_NOT_FOUND, f"cannot read `{path}`: {error.strerror}") from None


def fatbins_in_object(read: containers.Reader) -> Iterator[bytes]:
    """Those that can be linked, if it has any."""
    for prefix in _FATBIN_SECTIONS:
        if found := list(containers.sections(read, prefix)):
            for section in found:
                yield from fatbins.split(section)
            return


def _source_in_fatbin(process: Process, fatbin: bytes, name: str) -> Source:
    try:
        return _embedded(fatbins.ptx_in(fatbin, process.chip), name)
    except Refusal:
        fitting = (each for each in fatbins.entries(fatbin) if each.architecture == process.chip.architecture)
        for cubin in (each.unpacked() for each in fitting if not each.is_lto_ir):
            if cubin.startswith(containers.ELF_MAGIC) and (units := _units_in(containers.reader_of(cubin), name)):
                return _joined(units)
        raise


def _source_in_elf(process: Process, read: containers.Reader, name: str) -> Source:
    if not containers.is_cubin(read):
        units = few_enough(_source_in_fatbin(process, each, name) for each in fatbins_in_object(read))
        require(units, f"{name} holds no code for a GPU", Status.INVALID_IMAGE)
    elif not (units := _units_in(read, name)):
        hint = "load PTX, or compile with `-lineinfo`, which keeps the PTX in the cubin"
        raise Refusal("a cubin that holds only machine code", hint=hint, status=Status.NO_BINARY_FOR_GPU)
    return _joined(units)


def _units_in(cubin: containers.Reader, name: str) -> list[Source]:
    """For a debugger's sake, a cubin with line numbers holds its PTX, with zeros for the ends of lines."""
    return few_enough(_embedded(text.replace(b"\0", b"\n"), name) for text in containers.sections(cubin, _PTX_SECTION))


def _joined(sources: Iterable[Source]) -> Source:
    require(units := few_enough(sources), "the image is empty", Status.INVALID_IMAGE)
    return units[0] if len(units) == 1 else LinkedSource.of(units)


def _embedded(text: bytes | str, name: str) -> Source:
    return replace(decode_source(text, name), is_embedded=True)


def _loaded_text(text: bytes, name: str) -> Source:
    """It may be NVRTC's or Triton's output, or PTX that the user wrote."""
    return _embedded(text, name) if b"// Generated by " in text[:200] else decode_source(text, name)
