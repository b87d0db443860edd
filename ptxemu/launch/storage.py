"""The memory of a module's `.global` and `.const` variables, and its heap. It lasts from launch to launch."""

from __future__ import annotations

import numpy as np

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.placement import Placement
from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.model.spaces import CONST_SLOT, SLOT_BITS, Space, to_generic
from ptxemu.runtime.allocations import Allocation, Bytes, Memory, zeroed_pages
from ptxemu.runtime.heap import Heap

_LAZY_FROM_BYTES = 1 << 20


class Storage:
    """`parent` is of another compilation of the same file, and owns the variables that both declare alike."""

    def __init__(self, assembly: Assembly, placement: Placement, parent: Storage | None = None) -> None:
        self.placement = placement
        constants = np.zeros(placement.const_bytes, np.uint8)
        self.heap: Heap = parent.heap if parent else Heap()
        self._parent = parent
        self._copied: list[tuple[Bytes, Bytes]] = []
        inherited = (
            {_identity(each, parent.initial(each)): contents for each, contents in parent.contents.items()}
            if parent
            else {}
        )
        self.contents: dict[VariableSymbol, Bytes] = {}
        self._allocations = {CONST_SLOT: Allocation.of("constant memory", constants, writable=False)}
        for variable in assembly.variables:
            if variable.space is Space.SHARED:
                continue
            address, initial = placement.address(variable), self.initial(variable)
            shared = inherited.get(_identity(variable, initial))
            if variable.space is Space.CONST:
                contents = constants[address : address + variable.size]
                self._copied += [] if shared is None else [(contents, shared)]
            else:
                contents = _zeros(variable.size) if shared is None else shared
                name = f"`{variable.name}`"
                self._allocations[address >> SLOT_BITS] = Allocation.of(name, contents)
            if shared is None:
                contents[: len(initial)] = np.frombuffer(initial, np.uint8)
            self.contents[variable] = contents

    def initial(self, variable: VariableSymbol) -> bytes:
        """Its first bytes, with the addresses filled in. The rest are zeros."""
        filled = bytearray(variable.initial)
        for offset, size, symbol, addend, shift, generic in variable.relocations:
            address = self.placement.address(symbol) + addend
            if generic and isinstance(symbol, VariableSymbol) and symbol.space:
                address = to_generic(symbol.space, address)
            filled[offset : offset + size] = ((address >> shift) % (1 << (8 * size))).to_bytes(size, "little")
        return bytes(filled)

    def follow_parent(self) -> None:
        """Constant memory is one block, so it cannot be shared by the variable. No kernel writes it, so a copy does."""
        if self._parent:
            self._parent.follow_parent()
            for copy, original in self._copied:
                copy[:] = original

    def new_memory(self) -> Memory:
        self.follow_parent()
        memory = Memory()
        for slot, allocation in (*self._allocations.items(), *self.heap.allocations()):
            memory.add(allocation, slot)
        return memory


def _identity(variable: VariableSymbol, initial: bytes) -> tuple[object, ...]:
    return variable.name, variable.space, variable.size, initial


def _zeros(size: int) -> Bytes:
    return zeroed_pages(size) if size >= _LAZY_FROM_BYTES else np.zeros(size, np.uint8)
