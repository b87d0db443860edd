"""What the parser makes of PTX text. Nothing here is checked yet, and constant expressions are already folded.

Modifiers, directives, types and state spaces are held without their leading dot.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxemu.base.source import Position

# Operands


@dataclass(slots=True)
class Name:
    """`%r1`, `label`, `_`, or with a selector `%tid.x` and `%r1.b0`."""

    at: Position
    text: str
    selector: str | None = None


@dataclass(slots=True)
class Integer:
    """A 64-bit constant: in [0, 2^64) if unsigned, else in [-2^63, 2^63)."""

    at: Position
    value: int
    unsigned: bool = False


@dataclass(slots=True)
class Float:
    """The IEEE bits of a constant. Only a `0f` literal has width 32."""

    at: Position
    bits: int
    width: int


@dataclass(slots=True)
class Not:
    """`!%p`"""

    at: Position
    operand: Name


@dataclass(slots=True)
class Minus:
    """`-%r1`"""

    at: Position
    operand: Name


@dataclass(slots=True)
class Offset:
    """`base+4` and `base+-4`"""

    at: Position
    base: Name | Apply
    offset: int


@dataclass(slots=True)
class Indexed:
    """`array[2]`, `array[%i]` and `array[%i+1]`"""

    at: Position
    array: Name
    index: Operand


@dataclass(slots=True)
class Apply:
    """`generic(x)` and the byte mask `0xFF00(x)`, in initialisers."""

    at: Position
    function: Name | Integer
    argument: Operand


@dataclass(slots=True)
class Brackets:
    """`[%rd1+8]`, or with several items `[%map, {%x, %y}]`."""

    at: Position
    items: tuple[Operand, ...]


@dataclass(slots=True)
class Braces:
    """`{%a, %b}`. They nest in initialisers."""

    at: Position
    items: tuple[Operand, ...]


@dataclass(slots=True)
class Parentheses:
    """The lists of a `call`: `()`, `(a)`, `(a, 1)`. A lone constant in parentheses is folded to that constant."""

    at: Position
    items: tuple[Operand, ...]


@dataclass(slots=True)
class Pair:
    """`%r|%p` and `{%a, %b}|%p`"""

    at: Position
    first: Operand
    second: Operand


Operand = Name | Integer | Float | Not | Minus | Offset | Indexed | Apply | Brackets | Braces | Parentheses | Pair

# Statements


@dataclass(slots=True)
class Instruction:
    """`at` is the opcode's position."""

    at: Position
    guard: Name | Not | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]


@dataclass(slots=True)
class Label:
    at: Position
    name: str


Qualifier = str | int | tuple[str, ...]
"""A word, an alignment, or the words of an `.attribute(...)`."""


@dataclass(slots=True)
class VariableDeclaration:
    """One declared name: `.reg .b32 a, b<4>;` is two of these. `at` is the name's position.

    `qualifiers` is every other dotted word, in order and unchecked: linkage, space, vector, type, `ptr` and the space
    after it, and the words inside `.attribute(...)`. `align` leaves out an alignment that follows `.ptr`, which is
    the pointee's. `written` has them all as they stand. A dimension is None where the brackets are empty.
    """

    at: Position
    name: str
    qualifiers: tuple[str, ...]
    align: int | None = None
    dimensions: tuple[int | None, ...] = ()
    range_size: int | None = None
    initializer: Operand | None = None
    written: tuple[Qualifier, ...] = field(default=(), repr=False)


@dataclass(slots=True)
class Directive:
    """Any directive that is a word and plain arguments, with the label before it if it takes one.

    `.maxntid 256, 1, 1`, `.noreturn`, `.pragma "nounroll";`, `.alias a, b;`, `.file 1 "k.cu"`, `.loc 1 20 3` (and
    then its `inlined_at` and function), `table: .branchtargets A, B;`, `list: .calltargets f, g;`
    """

    at: Position
    name: str
    arguments: tuple[int | str, ...] = ()
    label: str | None = None


@dataclass(slots=True)
class Block:
    """`{ ... }`. `end` is the closing brace's position."""

    at: Position
    statements: list[Statement]
    end: Position


@dataclass(slots=True)
class FunctionDeclaration:
    """An `entry`, a `func` or a `callprototype` (named by its label). A declaration has no body."""

    at: Position
    kind: str
    name: str
    linkage: tuple[str, ...]
    results: tuple[VariableDeclaration, ...]
    parameters: tuple[VariableDeclaration, ...]
    directives: tuple[Directive, ...]
    body: Block | None
    attributes: tuple[str, ...] = field(default=(), repr=False)


Statement = Instruction | Label | VariableDeclaration | Directive | Block | FunctionDeclaration


@dataclass(slots=True)
class Module:
    """A whole file, without its `.section` debug data. `targets` lists the words after `.target`."""

    version: tuple[int, int]
    version_at: Position
    targets: tuple[str, ...]
    target_at: Position
    address_size: int | None
    statements: list[VariableDeclaration | Directive | FunctionDeclaration]
