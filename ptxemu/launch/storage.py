"""A module's place on its device: the memory of its `.global` and `.const` variables, and its functions' addresses."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.placement import Placement
from ptxemu.assembler.symbols import FunctionSymbol, VariableSymbol
from ptxemu.base.demangling import variable_name
from ptxemu.base.forks import lazy
from ptxemu.model.spaces import CONST_SLOT, SLOT_BITS, Space
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.loans import lender_of
from ptxemu.runtime.pages import Bytes, zeroed_pages

_LAZY_FROM_BYTES = 1 << 20


class Addresses(NamedTuple):
    """The slots of a module's global variables and of its constants, and the numbers of its functions."""

    variables: list[int]
    constants: int
    functions: list[int]


class Storage:
    """`parent` is of another compilation of the same file, and owns what both declare alike.

    It takes new addresses, unless it is a copy and is told which `addresses` its variables' pointers rely on.
    """

    def __init__(
        self, assembly: Assembly, device: Device, parent: Storage | None = None, addresses: Addresses | None = None
    ) -> None:
        self.device, self._parent = device, parent
        self.contents: dict[VariableSymbol, Bytes] = {}
        inherited = self._inherit(assembly, parent) if parent else {}

        slots = []
        for index, variable in enumerate(assembly.variables_in(Space.GLOBAL)):
            name = f"`{variable_name(variable.name)}`"
            if variable.is_managed and device.place_managed:
                slot, self.contents[variable] = device.place_managed(name, variable.size)
            else:
                self.contents[variable] = inherited[variable] if variable in inherited else _zeros(variable.size)
                slot = self._lend(name, self.contents[variable], addresses and addresses.variables[index])
            slots.append(slot)

        numbers = addresses.functions if addresses else self._number_functions(assembly)
        device.reserve_functions(numbers)
        self.function_numbers = dict(zip(_function_keys(assembly), numbers, strict=True))
        self.placement = Placement(assembly, slots, numbers)

        constants = np.zeros(self.placement.const_bytes, np.uint8)
        self.constants = Allocation.of("constant memory", constants, writable=False)
        const_slot = CONST_SLOT
        if constants.size:
            const_slot = self._lend(self.constants.name, constants, addresses and addresses.constants, writable=False)
        self.addresses = Addresses(slots, const_slot, numbers)
        for variable in assembly.variables_in(Space.CONST):
            self.contents[variable] = constants[self.placement.address(variable) :][: variable.size]

        self._copied = [(self.contents[each], inherited[each]) for each in inherited if each.space is Space.CONST]
        for variable in self.contents.keys() - inherited.keys():
            initial = self.initial(variable)
            self.contents[variable][: len(initial)] = np.frombuffer(initial, np.uint8)

    @lazy
    def variables(self) -> dict[str, VariableSymbol]:
        """By symbol, and by C++ name where that means only one."""
        uses = Counter(variable_name(each.name) for each in self.contents)
        by_name = {name: each for each in self.contents if uses[name := variable_name(each.name)] == 1}
        return by_name | {each.name: each for each in reversed(self.contents)}

    @property
    def const_base(self) -> int:
        """The generic address of its constants."""
        return self.addresses.constants << SLOT_BITS

    def initial(self, variable: VariableSymbol) -> bytes:
        """Its first bytes, with the addresses filled in. The rest are zeros."""
        filled = bytearray(variable.initial)
        for offset, size, symbol, addend, shift, generic in variable.relocations:
            address = self.placement.address(symbol) + addend
            if generic and isinstance(symbol, VariableSymbol) and symbol.space is Space.CONST:
                address += self.const_base
            filled[offset : offset + size] = ((address >> shift) % (1 << (8 * size))).to_bytes(size, "little")
        return bytes(filled)

    def follow_parent(self) -> None:
        """Constant memory is one block, so it cannot be shared by the variable. No kernel writes it, so a copy does."""
        if self._parent:
            self._parent.follow_parent()
            for copy, original in self._copied:
                copy[:] = original

    def _lend(self, name: str, contents: Bytes, slot: int | None, *, writable: bool = True) -> int:
        return self.device.loans.lend(Allocation.of(name, contents, writable=writable), lender_of(contents), slot=slot)

    def _number_functions(self, assembly: Assembly) -> list[int]:
        known = self._parent.function_numbers if self._parent else {}
        return [known[key] if key in known else self.device.new_function() for key in _function_keys(assembly)]

    @staticmethod
    def _inherit(assembly: Assembly, parent: Storage) -> dict[VariableSymbol, Bytes]:
        """One that starts with a pointer is shared only if that means the same in both."""
        offered = {_identity(variable): contents for variable, contents in parent.contents.items()}
        inherited: dict[VariableSymbol, Bytes] = {}
        for variable in assembly.variables:
            targets = (each.symbol for each in variable.relocations if not isinstance(each.symbol, FunctionSymbol))
            is_alike = all(target in inherited and target.space is Space.GLOBAL for target in targets)
            if is_alike and _identity(variable) in offered:
                inherited[variable] = offered[_identity(variable)]
        return inherited


def _function_keys(assembly: Assembly) -> list[tuple[str, int]]:
    """Linked files may each have a private function of the same name."""
    seen: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [(function.name, next(seen[function.name])) for function in assembly.functions]


def _identity(variable: VariableSymbol) -> tuple[object, ...]:
    pointers = tuple((each.offset, each.symbol.name, each.addend) for each in variable.relocations)
    return variable.name, variable.space, variable.size, variable.initial, pointers


def _zeros(size: int) -> Bytes:
    return zeroed_pages(size) if size >= _LAZY_FROM_BYTES else np.zeros(size, np.uint8)
