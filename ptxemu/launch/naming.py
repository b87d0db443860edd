"""What a user calls the arrays of a launch, in words that a launch comment and a shell both take as they are."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.base.demangling import variable_name
from ptxemu.base.source import Source
from ptxemu.base.source_files import read_lines
from ptxemu.isa.dtypes import dtype_of, dtype_of_variable
from ptxemu.isa.types import TYPES
from ptxemu.launch.arguments import ADDRESS_BYTES, Parameter
from ptxemu.launch.compilation import Executable
from ptxemu.launch.cpp_types import parse_type
from ptxemu.launch.given import Given
from ptxemu.model.program import Placed
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.runtime.pages import Bytes, host_address

if TYPE_CHECKING:
    from ptxemu.observers.why.atlas import Names

_LONGEST_LABEL = 80
_WORD_BYTES = 4


def label_of(name: str, taken: Container[str] = ()) -> str:
    """The second field of the struct `p` is `p.1`."""
    bare = name.removeprefix("the table ").replace("`", "").replace("[", ".").replace("]", "")
    label = re.sub(r"[^\w.]", "_", bare)[-_LONGEST_LABEL:].strip(".") or "array"
    # It must not read as the name of a NumPy file.
    label, number = re.sub(r"(?i)\.(?=np[yz]$)", "_", label), 1
    while (candidate := label if number == 1 else f"{label}_{number}") in taken:
        number += 1
    return candidate


def named_parameters(executable: Executable, source: Source) -> list[Parameter]:
    """In a whole program, only the source files can tell what the parameters are called."""
    symbol, parameters = executable.function.name, executable.parameters
    if not (parameters and parameters[0].name == f"{symbol}_param_0" and source.is_generated):
        return [*parameters]
    from ptxemu.launch.cuda.names import describe_kernels

    _, entries = describe_kernels(source.text, lambda file: "\n".join(read_lines(source, file)))
    written = next((each.parameters for each in entries if each.symbol == symbol), ())
    written = written if len(written) == len(parameters) else ("",) * len(parameters)
    return [replace(each, name=written[index] or f"arg{index}") for index, each in enumerate(parameters)]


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
                rest = allocation.contents[offset:]
                dtype = allocation.dtype or _element_of(parameter, math.gcd(offset, rest.size, _WORD_BYTES))
                arrays[name] = rest[: rest.size - rest.size % dtype.itemsize].view(dtype)
    return arrays


def _element_of(pointer: Parameter, size: int) -> np.dtype[Any]:
    """Unless its C++ type says what it points to, that is so many bytes of no type."""
    type = parse_type(pointer.cpp_type or "void*")
    return dtype_of(TYPES[type.element]) if type.depth == 1 and type.element else np.dtype(f"V{size}")


def as_declared(variable: VariableSymbol, contents: Bytes) -> tuple[str, NDArray[Any]]:
    """C++ declares its variables as bytes, which are aligned as their elements are."""
    size = math.gcd(variable.alignment, variable.size, ADDRESS_BYTES)
    dtype = np.dtype(f"V{size}") if variable.type.kind == "b" else dtype_of_variable(variable.type)
    return variable_name(variable.name), contents.view(dtype)


def names_for_why(executable: Executable, given: Given, labels: Mapping[str, str]) -> Names:
    """`labels` are other names for parameters."""
    from ptxemu.observers.why.atlas import Names

    parameters = [replace(each, name=labels.get(each.name, each.name)) for each in executable.parameters]
    arrays = named_arrays(given, parameters)
    for name, array in itertools.starmap(as_declared, executable.storage.contents.items()):
        arrays.setdefault(name, array)
    return Names(arrays, [Placed(each.name, each.offset, each.size) for each in parameters])
