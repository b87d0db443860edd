"""Reads damaged fatbins, cubins, objects and archives: `python -m tools.fuzzing.images [FILE ...]`.

Each is read as a file, as an input of a link, and from a program's memory. The files that nvcc makes can be given as
further seeds. Any exception but an error code or a `ptxemu.Error` is a bug.
"""

import os
import random
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import cramjam
import numpy as np

from ptxemu.host.core import containers, fatbins, images
from ptxemu.host.core.linking import LinkInputs
from ptxemu.host.link.memory import ClientMemory
from ptxemu.host.status import ApiError, Status
from ptxemu.model.chips import H100
from tools.fuzzing import campaign
from tools.fuzzing.guard_pages import Guards
from tools.fuzzing.mutations import damaged

_PTX = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k() { ret; }\n"
_PACKERS: dict[int, Callable[[bytes], Any]] = {
    0: bytes,
    0x2000: lambda plain: cramjam.lz4.compress_block(plain, store_size=False),
    0x8000: cramjam.zstd.compress,
}


def elf(machine: int, sections: Sequence[tuple[bytes, bytes]]) -> bytes:
    names = b"\0" + b"".join(name + b"\0" for name, _ in sections)
    body = table = b""
    for name, contents in [(b"", names), *sections]:
        table += struct.pack("<II16xQQ24x", names.index(name + b"\0"), 1, 64 + len(body), len(contents))
        body += contents + bytes(-len(contents) % 8)
    header = struct.pack("<4s14xH20xQ10xHHH", containers.ELF_MAGIC, machine, 64 + len(body), 64, len(sections) + 1, 0)
    return header + body + table


def fatbin(entries: Sequence[bytes]) -> bytes:
    return struct.pack("<4sHHQ", fatbins.FATBIN_MAGIC, 1, 16, sum(map(len, entries))) + b"".join(entries)


def fatbin_entry(plain: bytes, architecture: int = 90, flags: int = 0) -> bytes:
    packed = bytes(_PACKERS[flags & 0xFFFF](plain))
    kind, padded = 1 + plain.startswith(containers.ELF_MAGIC), packed + bytes(-len(packed) % 8)
    return struct.pack("<H2xIQI8xI8xQ8xQ", kind, 64, len(padded), len(packed), architecture, flags, len(plain)) + padded


def archive(objects: Sequence[bytes]) -> bytes:
    return containers.ARCHIVE_MAGIC + b"".join(
        b"%-48s%-10d`\n%s" % (b"a.o/", len(x), x + bytes(len(x) % 2)) for x in objects
    )


class _Maker:
    """Any layer may be damaged before it is wrapped, or compression would hide it."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def image(self) -> bytes:
        return self._rng.choice([self._text, self._cubin, self._fatbin, self._fatbin, self._object, self._archive])()

    def _text(self) -> bytes:
        heading = b'// Linked by ptxemu: "a\\u00e9.ptx"\n'
        return self._worn(self._rng.choice([_PTX, _PTX + b"\0", (heading + _PTX) * 2]))

    def _cubin(self) -> bytes:
        return self._worn(elf(190, self._some(lambda: (b".nv_debug_ptx_txt", self._text().replace(b"\n", b"\0")))))

    def _entry(self) -> bytes:
        rng = self._rng
        flags = rng.choice(list(_PACKERS)) | rng.choice([0, 0, 0x10_0000, 0x20_0000])
        return self._worn(fatbin_entry(rng.choice([self._text, self._cubin])(), rng.choice([80, 90, 90, 100]), flags))

    def _fatbin(self) -> bytes:
        return self._worn(fatbin(self._some(self._entry)))

    def _object(self) -> bytes:
        code = self._rng.choice([b"__nv_relfatbin", b".nv_fatbin"]), b"".join(self._some(self._fatbin))
        paths = (b".dynstr", b"\0$ORIGIN:lib\0"), (b".dynamic", self._worn(struct.pack("<4Q", 29, 1, 0, 0)))
        return self._worn(elf(62, [code, *paths]))

    def _archive(self) -> bytes:
        return self._worn(archive(self._some(self._object)))

    def _some(self, make: Callable[[], Any]) -> list[Any]:
        return [make() for _ in range(self._rng.choice([0, *[1] * 12, 2, 2, 3]))]

    def _worn(self, data: bytes) -> bytes:
        while self._rng.random() < 0.25:
            data = damaged(data, self._rng)
        return data


def make(rng: random.Random, seeds: Sequence[bytes] = ()) -> bytes:
    return damaged(rng.choice(seeds), rng) if seeds and rng.random() < 0.3 else _Maker(rng).image()


def check(image: bytes) -> Iterator[str]:
    process: Any = SimpleNamespace(chip=H100, name="program", client=SimpleNamespace(memory=ClientMemory(os.getpid())))
    guarded = Guards(random.Random(image)).copy(np.frombuffer(image + b"\0", np.uint8))
    address = guarded.ctypes.data
    if image.startswith(fatbins.FATBIN_MAGIC) and len(image) % 3:  # Wrapped, as one unit or as those of a device link
        units, is_linked = np.array([address, address, 0], np.uint64), len(image) % 3 == 2
        fields = struct.pack("<4sIQQ", fatbins.WRAPPER_MAGIC, 1 + is_linked, address, units.ctypes.data)
        address = (wrapper := np.frombuffer(fields, np.uint8)).ctypes.data  # noqa: F841 (it must stay alive)
    yield _ending_of(LinkInputs(process).add, image, "image")
    yield _ending_of(images.source_at, process, address, "image")
    if image.startswith(containers.ELF_MAGIC):
        yield _ending_of(list, containers.run_paths(containers.reader_of(image)))


def _ending_of(action: Callable[..., object], *arguments: Any) -> str:
    try:
        return campaign.ending_of(action, *arguments)
    except ApiError as error:
        assert error.reason
        return Status(error.status).name


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@campaign.options
def main(files: tuple[Path, ...], **bounds: Any) -> None:
    seeds = [file.read_bytes() for file in files]
    campaign.run(lambda rng: make(rng, seeds), check, Path("mutant.txt"), **bounds)


if __name__ == "__main__":
    main()
