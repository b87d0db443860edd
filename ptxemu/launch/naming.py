"""What a user calls the arrays of a launch, in words that a launch comment and a shell both take as they are."""

import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.launch.arguments import ADDRESS_BYTES, Parameter
from ptxemu.launch.given import Given
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.runtime.pages import host_address

_LONGEST_LABEL = 80


def label_of(name: str, taken: Container[str] = ()) -> str:
    """The second field of the struct `p` is `p.1`."""
    bare = name.removeprefix("the table ").replace("`", "").replace("[", ".").replace("]", "")
    label = re.sub(r"[^\w.]", "_", bare)[-_LONGEST_LABEL:].strip(".") or "array"
    # It must not read as the name of a NumPy file.
    label, number = re.sub(r"(?i)\.(?=np[yz]$)", "_", label), 1
    while (candidate := label if number == 1 else f"{label}_{number}") in taken:
        number += 1
    return candidate


def named_arrays(given: Given, parameters: Sequence[Parameter]) -> dict[str, NDArray[Any]]:
    """A pointer that came as a number stands for all that follows it in its allocation."""
    arrays: dict[str, NDArray[Any]] = {}
    for name, array in given.arrays:
        arrays.setdefault(label_of(name), array)
    starts = {host_address(array) for array in arrays.values()}
    for parameter in (each for each in parameters if each.size % ADDRESS_BYTES == 0):
        words = given.window[parameter.offset :][: parameter.size].view(np.uint64).tolist()
        for index, (slot, offset) in enumerate(divmod(word, 1 << SLOT_BITS) for word in words):
            allocation = given.allocations.get(slot) or given.device.slots.find(slot)
            if slot < FIRST_GLOBAL_SLOT or not allocation or offset >= allocation.size:
                continue
            name = label_of(f"{parameter.name}.{index}" if parameter.is_array else parameter.name)
            if name not in arrays and allocation.host + offset not in starts:
                rest, dtype = allocation.contents[offset:], allocation.dtype or np.dtype(np.uint8)
                arrays[name] = rest[: rest.size - rest.size % dtype.itemsize].view(dtype)
    return arrays
