"""Runs a few instructions over arrays, a thread for each element, with no kernel to write."""

import contextlib
import functools
import itertools
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptxemu.assembler.matching import candidates
from ptxemu.assembler.targets import NEWEST_KNOWN_VERSION
from ptxemu.base.errors import Error, LaunchError, located
from ptxemu.base.options import check_type
from ptxemu.base.source import Source
from ptxemu.isa.dtypes import dtype_of, is_floating, is_raw
from ptxemu.isa.signature import Slot, Syntax
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import default_float_mode, divide_up
from ptxemu.launch.arrays import as_array
from ptxemu.launch.kernel import Kernel, executable_of
from ptxemu.launch.module import assemble
from ptxemu.model.chips import chip_named
from ptxemu.syntax import nodes, parse

_BLOCK = 256
SOURCE_NAME = "<code>"


class Snippet(NamedTuple):
    """A kernel around some instructions. Its parameters are a count, then an array for each input and result."""

    text: str
    inputs: dict[str, PtxType]
    results: dict[str, PtxType]


@default_float_mode()
def evaluate(code: str, /, *, chip: str = "h100", fmad: bool = True, **inputs: ArrayLike) -> Any:
    """`evaluate("add.f32 d, a, b;", a=[1, 2], b=0.5)`

    Registers need no declaration: each has the type of its first use. Inputs are broadcast and converted to it; for a
    bit type or a pair, any array of its width passes its bits. The results are the registers that are written and not
    read afterwards: an array if there is one, else a dict of them. A register `%a` is named `a` here.
    """
    check_type("code", code, str, "PTX text")
    architecture = chip_named(chip).architecture
    snippet, kernel = _compiled(code, tuple(inputs), f"sm_{architecture}{'a' * (architecture >= 90)}")
    try:
        arrays = np.broadcast_arrays(*(_converted(name, inputs[name], type) for name, type in snippet.inputs.items()))
    except ValueError as error:
        raise LaunchError(f"the inputs do not fit together: {error}") from None
    shape = arrays[0].shape if arrays else ()
    results = {name: np.zeros(shape, dtype_of(type)) for name, type in snippet.results.items()}
    if count := int(np.prod(shape)):
        arguments = [count, *(np.array(array, order="C") for array in arrays), *results.values()]
        with _pointing_into(code, snippet.text):
            kernel(divide_up(count, _BLOCK), _BLOCK, arguments, chip=chip, fmad=fmad)
    return next(iter(results.values())) if len(results) == 1 else results


def wrap(code: str, given: Sequence[str], target: str) -> Snippet:
    """All that is added goes on the code's first and last lines, so that its line numbers stay right."""
    header = f".version {NEWEST_KNOWN_VERSION} .target {target} .address_size 64 .visible .entry evaluate"
    with _pointing_into(code, bare := f"{header} {{ {code}\n}}"):
        tree, errors = parse(Source(SOURCE_NAME, bare))
        if errors:
            raise errors[0]
    function = tree.statements[0]
    assert isinstance(function, nodes.FunctionDeclaration) and function.body
    types: dict[str, PtxType] = {}
    results: dict[str, PtxType] = {}
    needed = []
    for name, slot in _uses(function.body):
        if not slot.type:
            continue
        if not slot.is_result and name not in types:
            needed.append(name)
        types.setdefault(name, slot.type)
        results.pop(name, None)
        if slot.is_result:
            results[name] = slot.type
    inputs = {name: type for name, type in types.items() if name in needed or _key(name) in given}
    inputs = dict(sorted(inputs.items(), key=lambda item: [*given, _key(item[0])].index(_key(item[0]))))

    transfers = [*inputs.items(), *results.items()]
    parameters = "".join(f", .param .u64 $p{index}" for index in range(len(transfers)))
    moves = [_transfer(name, type, index, load=index < len(inputs)) for index, (name, type) in enumerate(transfers)]
    opening = [
        f"{header}(.param .u32 $n{parameters}) {{ .reg .u32 $i, $j, $k; .reg .u64 $at; .reg .b16 $byte; .reg .pred $q;",
        *(f".reg .{'pred' if type.kind == 'pred' else f'b{type.bits}'} {name};" for name, type in types.items()),
        "mov.u32 $i, %ctaid.x; mov.u32 $j, %ntid.x; mov.u32 $k, %tid.x; mad.lo.u32 $i, $i, $j, $k;",
        "ld.param.u32 $j, [$n]; setp.ge.u32 $q, $i, $j; @$q exit;",
        *moves[: len(inputs)],
    ]
    text = f"{' '.join(opening)} {code}\n{' '.join(moves[len(inputs) :])} }}\n"
    return Snippet(text, *({_key(name): type for name, type in each.items()} for each in (inputs, results)))


@functools.lru_cache(maxsize=1024)
def _compiled(code: str, given: tuple[str, ...], target: str) -> tuple[Snippet, Kernel]:
    snippet = wrap(code, given, target)
    with _pointing_into(code, snippet.text):
        kernel = assemble(snippet.text, name=SOURCE_NAME).kernel()
        executable_of(kernel).link()  # An unsupported instruction leaves its operands' types unknown.
    if missing := [name for name in snippet.inputs if name not in given]:
        raise LaunchError(f"`{missing[0]}` is read, but no value is given for it", parameter=missing[0])
    if unused := [name for name in given if name not in snippet.inputs]:
        raise LaunchError(f"the code has no undeclared register `{unused[0]}`", parameter=unused[0])
    return snippet, kernel


@contextlib.contextmanager
def _pointing_into(code: str, text: str) -> Iterator[None]:
    """Errors show the code as it was written, without the rest of `text` around it."""
    try:
        yield
    except Error as error:
        source = Source(SOURCE_NAME, code)
        if error.line and error.line > len(source.lines):
            error.line, error.column = len(source.lines), len(source.lines[-1]) + 1
        elif error.line == 1 and error.column:
            error.column = max(1, error.column - text.find(f" {code}\n") - 1)
        error.file = None
        located(error, source)
        raise


def _key(register: str) -> str:
    return register.removeprefix("%")


def _uses(block: nodes.Block) -> Iterator[tuple[str, Slot]]:
    """Each use of a register that is not declared, an instruction's reads before its writes."""
    variables = [node for node in block.statements if isinstance(node, nodes.VariableDeclaration)]
    names = {each.name for each in variables if each.range_size is None} | {*SPECIAL_REGISTERS, "WARP_SZ"}
    ranges = {each.name for each in variables if each.range_size is not None}
    for name, slot in _all_uses(block):
        if name not in names and not (name[-1].isdigit() and name.rstrip(string.digits) in ranges):
            yield name, slot


def _all_uses(block: nodes.Block) -> Iterator[tuple[str, Slot]]:
    for node in block.statements:
        if isinstance(node, nodes.Block):
            yield from _uses(node)
        elif isinstance(node, nodes.Instruction):
            fitting = (_paired(node.operands, each.signature) for each in candidates(node.opcode, node.modifiers))
            pairs = next(filter(None, fitting), None) or []
            pairs += [(node.guard, Slot(Syntax.SCALAR, "", False, TYPES["pred"]))] if node.guard else []
            named = itertools.chain.from_iterable(itertools.starmap(_names, pairs))
            yield from sorted(named, key=lambda use: use[1].is_result)


def _paired(operands: Sequence[nodes.Operand], signature: Sequence[Slot]) -> list[tuple[nodes.Operand, Slot]] | None:
    slots = [slot for slot in signature if slot.syntax is not Syntax.IMPLICIT]
    while len(slots) > len(operands) and any(slot.optional for slot in slots):
        slots.remove([slot for slot in slots if slot.optional][-1])
    lengths = [len(operand.items) if isinstance(operand, nodes.Braces) else 1 for operand in operands]
    return list(zip(operands, slots, strict=True)) if lengths == [slot.length for slot in slots] else None


def _names(operand: nodes.Operand, slot: Slot) -> Iterator[tuple[str, Slot]]:
    match operand:
        case nodes.Pair() if slot.syntax is Syntax.PAIR:
            yield from itertools.chain(_names(operand.first, slot.parts[0]), _names(operand.second, slot.parts[1]))
        case _ if slot.syntax is Syntax.PAIR:
            yield from _names(operand, slot.parts[0])
        case nodes.Braces():
            for item in operand.items:
                yield from _names(item, slot)
        case nodes.Not() | nodes.Minus():
            yield from _names(operand.operand, slot)
        case nodes.Name() if _key(operand.text).isidentifier() and operand.text != "_":
            yield operand.text, slot


def _transfer(name: str, type: PtxType, index: int, *, load: bool) -> str:
    address = f"ld.param.u64 $at, [$p{index}]; mad.wide.u32 $at, $i, {max(type.size, 1)}, $at;"
    if type.kind != "pred":
        return f"{address} ld.b{type.bits} {name}, [$at];" if load else f"{address} st.b{type.bits} [$at], {name};"
    if load:
        return f"{address} ld.u8 $byte, [$at]; setp.ne.b16 {name}, $byte, 0;"
    return f"{address} selp.b16 $byte, 1, 0, {name}; st.b8 [$at], $byte;"


def _converted(name: str, value: ArrayLike, type: PtxType) -> NDArray[Any]:
    if not isinstance(value, np.ndarray | np.generic) and (shared := as_array(value)) is not None:
        value = shared
    array, dtype = np.asarray(value), dtype_of(type)
    if is_raw(type) and array.itemsize == dtype.itemsize and isinstance(value, np.ndarray | np.generic):
        return array.view(dtype)
    if not type.is_float or is_raw(type):
        whole = array.dtype.kind in "biu"
        if not whole:
            # NumPy reads a list as floats if some of its integers need a u64 and others do not.
            array = np.array(value, object)
            whole = all(isinstance(item, int | np.integer) for item in array.flat)
        lowest = 0 if type.kind == "pred" else -(1 << (type.bits - 1))
        if array.size and (not whole or array.min() < lowest or (int(array.max()) >> type.bits) > 0):
            raise LaunchError(f"the values of `{name}` are not all `.{type}` integers", parameter=name)
        if array.dtype.hasobject:
            array = np.array([int(item) % (1 << 64) for item in array.flat], np.uint64).reshape(array.shape)
    elif array.dtype.kind not in "biu" and not is_floating(array.dtype):
        raise LaunchError(f"the values of `{name}` are not all numbers", parameter=name)
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)
