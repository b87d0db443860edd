"""A captured launch on a GPU, which gives its memory other addresses. So the pointers must be found after all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import UnsupportedError
from ptxemu.harness.recipes.captures import OpenCapture
from ptxemu.launch.arguments import ADDRESS_BYTES, AddressOf, Description
from ptxemu.launch.given import Given
from ptxemu.launch.module import storage_of
from ptxemu.launch.tensor_map import TensorDescription, decode_map
from ptxemu.model import tensor_maps
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.model.tensor_maps import TensorGeometry
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.snapshots import may_hold_pointers, slots_named_in


class _Relocation(NamedTuple):
    """At `at` in a parameter lies the address of `target`, or a tensor map of it."""

    at: int
    whole: Bytes
    target: Bytes
    geometry: TensorGeometry | None


@dataclass(eq=False)
class CapturedValue(Description):
    """A parameter's bytes, with the pointers in them."""

    data: bytes
    relocations: list[_Relocation]

    def __post_init__(self) -> None:
        self.size = len(self.data)

    def arrays(self) -> Sequence[NDArray[Any]]:
        return [array for each in self.relocations for array in (each.whole, each.target)]

    def encode(self, address_of: AddressOf, given: Given) -> bytes:
        return self.filled([each.encode(address_of, given) for each in self.parts])

    @property
    def parts(self) -> list[Description]:
        return [
            TensorDescription(each.geometry, each.target) if each.geometry else PlainAddress(each.target)
            for each in self.relocations
        ]

    def filled(self, parts: Sequence[bytes]) -> bytes:
        data = bytearray(self.data)
        for relocation, part in zip(self.relocations, parts, strict=True):
            data[relocation.at : relocation.at + len(part)] = part
        return bytes(data)


@dataclass(eq=False)
class PlainAddress(Description):
    target: Bytes

    def arrays(self) -> Sequence[NDArray[Any]]:
        return [self.target]

    def encode(self, address_of: AddressOf, given: Given | None = None) -> bytes:
        return address_of(self.target).to_bytes(self.size, "little")


def portable_arguments(capture: OpenCapture, args: Sequence[Any]) -> list[Any]:
    """A word in memory may be a pointer or a number, and to guess wrong would pass for a difference."""
    memory, own = capture.memory, storage_of(capture.module).addresses
    if memory.images:
        raise UnsupportedError("a capture with a texture or a surface on a GPU")
    parameters = (np.frombuffer(each, np.uint8) for each in args if isinstance(each, bytes))
    given = {slot for each in parameters for slot, _ in slots_named_in(each)}
    variables = {*own.variables, own.constants}
    if given & variables:
        raise UnsupportedError("a capture on a GPU if an argument points to one of the module's variables")
    for allocation in capture.allocations.values():
        named = slots_named_in(allocation.contents)
        targets = {slot for slot, offset in named if _leads_somewhere(capture, slot, offset)}
        if not may_hold_pointers(allocation.dtype):
            targets -= given | variables
        if targets:
            raise UnsupportedError(f"a capture on a GPU if its memory holds pointers, as {allocation.name} seems to")
    return [CapturedValue(each, [*_relocations(capture, each)]) if isinstance(each, bytes) else each for each in args]


def _leads_somewhere(capture: OpenCapture, slot: int, offset: int) -> bool:
    return slot >= FIRST_GLOBAL_SLOT and slot in capture.allocations and offset <= capture.allocations[slot].size


def _relocations(capture: OpenCapture, data: bytes) -> Iterator[_Relocation]:
    at = 0
    while at + ADDRESS_BYTES <= len(data):
        slot, offset = divmod(int.from_bytes(data[at : at + ADDRESS_BYTES], "little"), 1 << SLOT_BITS)
        geometry = None
        if _leads_somewhere(capture, slot, offset):
            whole = capture.allocations[slot].contents
            geometry = decode_map(data[at : at + tensor_maps.SIZE]) if at % tensor_maps.ALIGNMENT == 0 else None
            # NumPy gives an empty slice the address of its array's start.
            yield _Relocation(at, whole, np.ndarray(whole.size - offset, np.uint8, whole.data, offset), geometry)
        at += tensor_maps.SIZE if geometry else ADDRESS_BYTES
