"""nvJitLink. ptxemu links PTX itself. Only LTO-IR needs the real library, which turns it into PTX."""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxemu.base.errors import AssemblyError, Error
from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.compilers.locating import RealCompilers, status_of_real
from ptxemu.host.core import containers, fatbins, images
from ptxemu.host.core.call import Call
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.linking import LinkInputs, is_runtime_archive
from ptxemu.host.declaration import api
from ptxemu.host.jit_options import log_of
from ptxemu.host.status import ApiError, require
from ptxemu.model.boards import CUDA_VERSION

_PTX, _LTO_IR, _ANY = 2, 3, 10
_LTO_IR_MAGIC = b"\xed\x43\x4e\x7f", b"BC\xc0\xde"


class JitLinkStatus(enum.IntEnum):
    MISSING_ARCHITECTURE = 2
    INVALID_INPUT = 3
    PTX_COMPILE = 4
    LTO_NOT_ENABLED = 18


class _Input(NamedTuple):
    kind: int
    image: bytes
    name: str


class JitLink(Handle):
    def __init__(self, options: list[str]) -> None:
        self.options, self.inputs = options, list[_Input]()
        self.logs = dict.fromkeys(["ErrorLog", "InfoLog"], b"")
        self.outputs: dict[str, bytes] = {}
        """By the name of the function that gets each."""


@api("nvJitLinkVersion")
def get_version(call: Call, major: Out[UInt], minor: Out[UInt]) -> int:
    if _has_real_library(call):
        return status_of_real(call, "nvJitLinkVersion", major.address, minor.address)
    major.set(CUDA_VERSION // 1000)
    minor.set(CUDA_VERSION % 1000 // 10)
    return 0


@api("nvJitLinkCreate")
def create(call: Call, result: Out[JitLink], count: UInt, options: Out[str] | None) -> None:
    link = JitLink(options.read(count) if options else [])
    if _has_real_library(call):
        with _real_link(call, link, link.options, []):
            pass  # It has checked the options.
    has_architecture = any(each.startswith("-arch") for each in link.options)
    require(has_architecture, "there is no `-arch`", JitLinkStatus.MISSING_ARCHITECTURE)
    result.set(link)


@api("nvJitLinkDestroy")
def destroy(call: Call, link: Out[JitLink | None]) -> None:
    if found := link.get():
        call.process.handles.remove(found)
    require(found, "the link is null")
    link.set(None)


@api("nvJitLinkAddData")
def add_data(call: Call, link: JitLink, kind: Int, data: Address, size: Size, name: str | None) -> None:
    _add(link, _Input(kind, call.memory.read(data, size), name or "<ptx>"))


@api("nvJitLinkAddFile")
def add_file(call: Call, link: JitLink, kind: Int, path: str) -> None:
    _add(link, _Input(kind, images.read_file(call.process, path), path))


@api("nvJitLinkComplete")
def complete(call: Call, link: JitLink) -> None:
    try:
        if "-ptx" in link.options:
            link.outputs["LinkedPtx"] = _link_really(call, link, [], link.inputs, "LinkedPtx")
        else:
            link.outputs["LinkedCubin"] = _as_ptx(call, link).link()
    except (ApiError, Error) as error:
        link.logs["ErrorLog"] = link.logs["ErrorLog"] or log_of(error).encode(errors="replace") + b"\0"
        if isinstance(error, AssemblyError):
            raise ApiError(JitLinkStatus.PTX_COMPILE, call.process.as_api_error(error).reason) from None
        raise


def _declare_getters(what: str) -> None:
    @api(f"nvJitLinkGet{what}Size")
    def get_size(call: Call, link: JitLink, size: Out[Size]) -> None:
        size.set(len(_result(call, link, what)))

    @api(f"nvJitLinkGet{what}")
    def get(call: Call, link: JitLink, address: Address) -> None:
        call.memory.write(address, _result(call, link, what))


for _what in "LinkedCubin", "LinkedPtx", "LinkedLTOIR", "ErrorLog", "InfoLog":
    _declare_getters(_what)


def _result(call: Call, link: JitLink, what: str) -> bytes:
    if what == "LinkedLTOIR" and link.outputs and what not in link.outputs:
        link.outputs[what] = _link_really(call, link, [], link.inputs, what)
    results = link.logs | link.outputs
    require(what in results, "the link has not made that", JitLinkStatus.INVALID_INPUT)
    return results[what]


def _add(link: JitLink, added: _Input) -> None:
    require(0 < added.kind <= _ANY and added.image, "this is no input", JitLinkStatus.INVALID_INPUT)
    require(added.kind != _LTO_IR or "-lto" in link.options, "LTO-IR needs `-lto`", JitLinkStatus.LTO_NOT_ENABLED)
    link.inputs.append(added)


def _as_ptx(call: Call, link: JitLink) -> LinkInputs:
    inputs, own = LinkInputs(call.process), [each for each in link.inputs if not is_runtime_archive(each.image)]
    in_ir = [each for each in own if "-lto" in link.options and _has_lto_ir(each)]
    if not in_ir:
        for each in own:
            inputs.add(each.image, each.name)
    elif in_ir == own:
        inputs.add(_link_really(call, link, ["-ptx"], own, "LinkedPtx"), own[0].name)
    else:
        # Alone, the IR would lose what only the other inputs use. A cubin with line numbers holds the PTX of all.
        readable = [part for each in link.inputs for part in ([each] if each in in_ir else _as_text(call, each))]
        inputs.add(_link_really(call, link, ["-lineinfo"], readable, "LinkedCubin"), own[0].name)
    return inputs


def _as_text(call: Call, added: _Input) -> list[_Input]:
    """What the program takes for a cubin may be PTX, which the real library must be told."""
    if added.image.startswith(containers.ARCHIVE_MAGIC):
        return [added]
    units = images.source_in(call.process, added.image, added.name).for_linking()
    return [_Input(_PTX, unit.text.encode(errors="replace"), unit.name) for unit in units]


def _has_lto_ir(added: _Input) -> bool:
    image = added.image
    if added.kind == _LTO_IR or image.startswith(_LTO_IR_MAGIC):
        return True
    is_archive = image.startswith(containers.ARCHIVE_MAGIC)
    objects = [content for _, content in containers.members(image)] if is_archive else [image]
    wrapped = [image] if image.startswith(fatbins.FATBIN_MAGIC) else []
    for each in (each for each in objects if each.startswith(containers.ELF_MAGIC)):
        wrapped += images.fatbins_in_object(containers.reader_of(each))
    return any(entry.is_lto_ir for fatbin in wrapped for entry in fatbins.entries(fatbin))


def _has_real_library(call: Call) -> bool:
    return bool(call.process.part(RealCompilers).path(call))


def _link_really(call: Call, link: JitLink, more_options: list[str], inputs: Sequence[_Input], wanted: str) -> bytes:
    options = [*link.options, *(each for each in more_options if each not in link.options)]
    with _real_link(call, link, options, inputs) as handle:
        _checked(call, "nvJitLinkComplete", handle)
        return _fetch(call, handle, wanted)


@contextlib.contextmanager
def _real_link(call: Call, link: JitLink, options: Sequence[str], inputs: Sequence[_Input]) -> Iterator[int]:
    """Yields the real library's handle. Its logs become those of `link`."""
    pointers = b"".join(call.caller.constant(each).to_bytes(8, "little") for each in options)
    with _room(call, 8) as place:
        try:
            _checked(call, "nvJitLinkCreate", place, len(options), pointers)
            for kind, image, name in inputs:
                arguments = kind, image, len(image), name.encode(errors="surrogateescape")
                _checked(call, "nvJitLinkAddData", call.memory.word(place), *arguments)
            yield call.memory.word(place)
        finally:
            if handle := call.memory.word(place):
                link.logs = {name: _fetch(call, handle, name) for name in link.logs}
                _checked(call, "nvJitLinkDestroy", place)


def _fetch(call: Call, handle: int, what: str) -> bytes:
    with _room(call, 8) as place:
        _checked(call, f"nvJitLinkGet{what}Size", handle, place)
        size = call.memory.word(place)
    with _room(call, size + 1) as place:
        _checked(call, f"nvJitLinkGet{what}", handle, place)
        return call.memory.read(place, size)


@contextlib.contextmanager
def _room(call: Call, size: int) -> Iterator[int]:
    """So many zeros in the program's heap."""
    address = call.caller.allocate(bytes(size))
    try:
        yield address
    finally:
        call.caller.call("free", address)


def _checked(call: Call, name: str, *arguments: int | bytes) -> None:
    if status := status_of_real(call, name, *arguments):
        raise ApiError(status, f"NVIDIA's `{name}` failed")
