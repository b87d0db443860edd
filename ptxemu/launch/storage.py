"""The memory of a module's `.global` and `.const` variables, and its heap. It lasts from launch to launch."""

import numpy as np

from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.assembler.symbols import Variable
from ptxemu.machine.heap import Heap
from ptxemu.machine.memory import Allocation, Bytes, Memory
from ptxemu.machine.residents import zeroed_pages
from ptxemu.machine.spaces import CONST_SLOT, SLOT_BITS, Space

_LAZY_FROM_BYTES = 1 << 20


class Storage:
    def __init__(self, module: ModuleAssembler) -> None:
        constants = np.zeros(module.const_bytes, np.uint8)
        self.heap = Heap()
        self.contents: dict[Variable, Bytes] = {}
        self._allocations = {CONST_SLOT: Allocation.of("constant memory", constants, writable=False)}
        for variable in module.variables:
            if variable.space is Space.CONST:
                contents = constants[variable.address : variable.address + variable.size]
            elif variable.space is Space.GLOBAL:
                size = 0 if variable.is_extern else variable.size
                contents = zeroed_pages(size) if size >= _LAZY_FROM_BYTES else np.zeros(size, np.uint8)
                name = f"`{variable.name}`" + ", which is `.extern` and never defined" * variable.is_extern
                self._allocations[variable.address >> SLOT_BITS] = Allocation.of(name, contents)
            else:
                continue
            contents[: len(variable.initial)] = np.frombuffer(variable.initial, np.uint8)
            self.contents[variable] = contents

    def new_memory(self) -> Memory:
        memory = Memory(self.heap)
        for slot, allocation in (*self._allocations.items(), *self.heap.allocations()):
            memory.add(allocation, slot)
        return memory
