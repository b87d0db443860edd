"""Each property works on a copy of some bytes, and compares all of them afterwards."""

import numpy as np
import pytest

from ptxemu import jit
from ptxemu.jit import BOOL, F32, F64, S16, U8, U16, U32, U64
from tests.jit.native import LANES, agrees

SIZE = 128
MEMORY, PLACE = (U8, SIZE), (U8, 1)


@pytest.mark.parametrize("type", [U8, S16, F32, U64, F64], ids=str)
def test_loads_and_stores_need_no_alignment(type):
    def function(memory, place, value, mask):
        whole, masked, offset = jit.spill(memory), jit.spill(memory), place & 63
        loaded = {"vector": jit.load(whole + offset, type, LANES), "scalar": jit.load(whole + offset, type)}
        jit.store(whole + offset, value)
        jit.store(masked + offset, value, mask)
        return loaded | {"stored": jit.load(whole, U8, SIZE), "masked": jit.load(masked, U8, SIZE)}

    def reference(memory, place, value, mask):
        old, whole, masked = (np.array(memory, np.uint8) for _ in range(3))
        span, new = slice(place[0] & 63, (place[0] & 63) + LANES * type.size), np.array(value, type.dtype)
        whole[span].view(type.dtype)[:] = new
        np.copyto(masked[span].view(type.dtype), new, where=np.array(mask, bool))
        loaded = old[span].view(type.dtype)
        return {"vector": loaded, "scalar": loaded[:1], "stored": whole, "masked": masked}

    agrees(function, reference, MEMORY, PLACE, (type, LANES), (BOOL, LANES))


@pytest.mark.parametrize("type", [U8, S16, F32, U64], ids=str)
def test_a_gather_follows_only_the_pointers_that_are_wanted(type):
    data = np.random.default_rng(0).bytes(256 + type.size)

    def function(offsets, mask):
        pointers = jit.table(data) + offsets
        wild = jit.where(mask, pointers, jit.NULL)
        jit.prefetch(wild[0])
        masked = {"masked": jit.gather(wild, type, mask), "one": jit.gather(wild[0], type, mask[0])}
        return masked | {"all": jit.gather(pointers, type)}

    def reference(offsets, mask):
        elements = [np.frombuffer(data, type.dtype, 1, offset)[0] for offset in offsets]
        masked = [element if wanted else 0 for element, wanted in zip(elements, mask, strict=True)]
        return {"masked": masked, "one": masked[:1], "all": elements}

    agrees(function, reference, (U8, LANES), (BOOL, LANES))


def test_clearing_and_overlapping_copies():
    def function(memory, numbers):
        pointer, (to, source, size) = jit.scratch(SIZE), (numbers[index] & 63 for index in range(3))
        jit.store(pointer, memory)
        jit.copy(pointer + to, pointer + source, size)
        jit.copy(pointer + 100, pointer + 97, 20)
        jit.clear(pointer + source, size >> 2, 0xF7)
        jit.clear(pointer + 125, 2)
        return {"memory": jit.load(pointer, U8, SIZE)}

    def reference(memory, numbers):
        memory, (to, source, size) = list(memory), (number & 63 for number in numbers)
        memory[to : to + size] = memory[source : source + size]
        memory[100:120] = memory[97:117]
        memory[source : source + (size >> 2)] = [0xF7] * (size >> 2)
        memory[125:127] = 0, 0
        return {"memory": memory}

    agrees(function, reference, MEMORY, (U8, 3))


@pytest.mark.parametrize("type", [U8, U16, U32, U64], ids=str)
def test_atomics_return_what_was_there(type):
    def function(old, guess, new):
        cells = [jit.spill(old) for _ in range(3)]
        found = [jit.compare_and_swap(cells[0], old, new), jit.compare_and_swap(cells[1], guess, new)]
        found.append(jit.fetch_and_add(cells[2], new))
        return {"found": jit.concatenate(found), "left": jit.concatenate([jit.load(cell, type) for cell in cells])}

    def reference(old, guess, new):
        return {"found": old * 3, "left": [*new, *(new if guess == old else old), old[0] + new[0]]}

    agrees(function, reference, *[(type, 1)] * 3)
