"""The memory of a module's `.global` and `.const` variables, and its heap. It lasts from launch to launch."""

from __future__ import annotations

import numpy as np

from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.model.spaces import CONST_SLOT, SLOT_BITS, Space
from ptxemu.runtime.allocations import Allocation, Bytes, Memory, zeroed_pages
from ptxemu.runtime.heap import Heap

_LAZY_FROM_BYTES = 1 << 20


class Storage:
    """`parent` is of another compilation of the same file, and owns the variables that both declare alike."""

    def __init__(self, module: ModuleAssembler, parent: Storage | None = None) -> None:
        constants = np.zeros(module.const_bytes, np.uint8)
        self.heap: Heap = parent.heap if parent else Heap()
        self._parent = parent
        self._copied: list[tuple[Bytes, Bytes]] = []
        inherited = {_identity(each): contents for each, contents in parent.contents.items()} if parent else {}
        self.contents: dict[VariableSymbol, Bytes] = {}
        self._allocations = {CONST_SLOT: Allocation.of("constant memory", constants, writable=False)}
        for variable in module.variables:
            shared = inherited.get(_identity(variable)) if parent else None
            if variable.space is Space.CONST:
                contents = constants[variable.address : variable.address + variable.size]
                self._copied += [] if shared is None else [(contents, shared)]
            elif variable.space is Space.GLOBAL:
                size = 0 if variable.is_extern else variable.size
                contents = _zeros(size) if shared is None else shared
                name = f"`{variable.name}`" + ", which is `.extern` and never defined" * variable.is_extern
                self._allocations[variable.address >> SLOT_BITS] = Allocation.of(name, contents)
            else:
                continue
            if shared is None:
                contents[: len(variable.initial)] = np.frombuffer(variable.initial, np.uint8)
            self.contents[variable] = contents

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


def _identity(variable: VariableSymbol) -> tuple[object, ...]:
    return variable.name, variable.space, variable.size, bytes(variable.initial)


def _zeros(size: int) -> Bytes:
    return zeroed_pages(size) if size >= _LAZY_FROM_BYTES else np.zeros(size, np.uint8)
