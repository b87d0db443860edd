"""How many registers ptxas gives each thread of a kernel, as far as its directives and `setmaxnreg` decide that."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ptxemu.model.chips import H100, MOST_REGISTERS, most_registers
from ptxemu.model.program import Instruction

Directives = Mapping[str, Sequence[Any]]

_FEWEST_REGISTERS = 24


class Reallocation(NamedTuple):
    """A `setmaxnreg`."""

    instruction: Instruction
    grows: bool
    registers: int


def reallocations(instructions: Iterable[Instruction]) -> list[Reallocation]:
    found = [(each, dict(each.form.constants)) for each in instructions if each.form.opcode == "setmaxnreg"]
    return [Reallocation(each, known["action"] == "inc", int(str(known["count"]))) for each, known in found]


def declared_limit(directives: Directives) -> int:
    """ptxas spills whatever would need more. `.maxnreg` overrides `.maxntid`, unless that has `.minnctapersm`."""
    threads, blocks = _declared_threads(directives), _declared_blocks(directives)
    for_block = most_registers(threads, blocks or 1) if threads else MOST_REGISTERS
    if "maxnreg" not in directives:
        return for_block
    asked: int = max(directives["maxnreg"][0], _FEWEST_REGISTERS)
    return min(asked, for_block if blocks else MOST_REGISTERS)


def at_entry(directives: Directives, changes: Sequence[Reallocation]) -> int:
    """What the threads of a kernel with `setmaxnreg` start with. If ptxas cannot tell, it ignores those, and this is 0.

    Other kernels get only what they need, whatever their directives allow.
    """
    if not changes or not ("maxnreg" in directives or _declared_blocks(directives)):
        return 0
    return min(declared_limit(directives), at_most(directives, changes))


def at_most(directives: Directives, changes: Sequence[Reallocation]) -> int:
    """The most that any thread ever holds."""
    return max((each.registers for each in changes if each.grows), default=declared_limit(directives))


def _declared_threads(directives: Directives) -> int:
    return int(math.prod(directives.get("reqntid") or directives.get("maxntid") or [0]))


def _declared_blocks(directives: Directives) -> int:
    """`.minnctapersm` is ignored without a size of block, or if a multiprocessor cannot hold that many."""
    threads, blocks = _declared_threads(directives), directives.get("minnctapersm", [0])[0]
    return blocks if threads and blocks <= H100.occupancy(threads) else 0
