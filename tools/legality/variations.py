"""One-line variations on every declared instruction, valid and not."""

import itertools
import math
import random

from ptxemu.isa.declaration import DECLARATIONS
from ptxemu.isa.signature import Syntax
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.isa.types import TYPES
from ptxemu.model.spaces import Space

_REGISTER_TYPES = "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s16 s32 s64 f16 f16x2 f32 f64"
_COUNT = 520

_ODD_OPERANDS = [
    *(f"%{type}_1" for type in _REGISTER_TYPES.split()),
    *[
        "0",
        "1",
        "-1",
        "7",
        "256",
        "0x100000000",
        "1.5",
        "0f3F800000",
        "0d3FF0000000000000",
        "_",
        "WARP_SZ",
        "%tid.x",
        "%clock64",
        "%is_explicit_cluster",
    ],
    *[
        "g",
        "s",
        "g+4",
        "f",
        "!%pred_1",
        "!%b32_1",
        "-%b32_1",
        "%b32_1+4",
        "%b64_1+4",
        "%b32_1.b0",
        "%pair",
        "%pair.x",
        "%b32_1|%pred_1",
        "_|%pred_1",
    ],
    *[
        "[%b64_1]",
        "[%b32_1]",
        "[%b16_1]",
        "[%f32_1]",
        "[%b64_1+4]",
        "[g]",
        "[s]",
        "[l]",
        "[c]",
        "[p]",
        "[f]",
        "[64]",
        "g[1]",
        "s[%b32_1]",
    ],
    *["{%b32_1}", "{%b32_1, %b32_2}", "{%b32_1, _}", "{%b16_1, %b16_2}", "{1, 2}", "{%b32_1, %f32_1}"],
]
_CONSTANTS = {"size": 16, "scale_a": 1, "scale_b": 1, "count": 64, "alignment": 8}
_COMMON_WORDS = (
    "ftz sat rn rz rna rni relu approx lo hi wide cc uni sync aligned global shared local const param v2 v4 v8"
)


def prelude(architecture, version):
    """A kernel's opening, which declares what the lines use."""
    types = [each for each in _REGISTER_TYPES.split() if each != "b128" or (architecture >= 70 and version >= 8.3)]
    registers = " ".join(f".reg .{type} %{type}_<{_COUNT}>;" for type in types)
    return (
        ".global .b32 g[4]; .const .b32 c[4]; .func f { ret; } .entry k(.param .u64 p) {"
        f" .shared .b32 s[4]; .local .b32 l[4]; .reg .v2 .b32 %pair; {registers} here:"
    )


def forms(per_declaration):
    """Words that each declaration's pattern allows, all of them if they are few."""
    for declaration in _declarations():
        for chosen in _choices(declaration, per_declaration):
            if operands := _operands(declaration, chosen):
                yield _line(declaration.opcode, chosen, operands[0])


def modifiers(per_declaration):
    """Forms with one word added, dropped, repeated or exchanged."""
    for declaration in _declarations():
        rng, opcode = random.Random(declaration.pattern), declaration.opcode
        related = sorted({word for each in DECLARATIONS[opcode] for part in each.modifiers for word in part.choices})
        strangers = [*related[:40], *_COMMON_WORDS.split(), *TYPES]
        bases = _choices(declaration, 8)
        for _ in range(per_declaration):
            chosen = list(base := rng.choice(bases))
            index, word = (
                rng.randrange(len(chosen) + 1),
                rng.choice([None, rng.choice(related or [None]), *rng.sample(strangers, 2)]),
            )
            if index < len(chosen) and chosen[index] in TYPES:
                word = rng.choice(list(TYPES))
            if index < len(chosen) and (word in TYPES or rng.random() < 0.5):
                chosen[index] = word
            else:
                chosen.insert(index, word)
            follows = len(chosen) == len(base) and _operands(declaration, chosen)
            if operands := follows or _operands(declaration, base):
                yield _line(opcode, chosen, operands[0])


def orders(per_declaration):
    """Forms with two neighbouring words exchanged."""
    for declaration in _declarations():
        for chosen in _choices(declaration, max(per_declaration // 8, 1)):
            if found := _operands(declaration, chosen):
                words = list(filter(None, chosen))
                for index, (first, second) in enumerate(itertools.pairwise(words)):
                    if first not in TYPES or second not in TYPES:
                        yield _line(declaration.opcode, [*words[:index], second, first, *words[index + 2 :]], found[0])


def operands(per_declaration):
    """Forms with one operand exchanged, dropped or added."""
    for declaration in _declarations():
        rng, bases = random.Random(declaration.pattern), _choices(declaration, 3)
        for _ in range(per_declaration):
            if found := _operands(declaration, chosen := rng.choice(bases)):
                texts = found[0]
                index = rng.randrange(len(texts) + (rng.random() < 0.1 or not texts))
                texts[index : index + 1] = [rng.choice(_ODD_OPERANDS)] * (rng.random() < 0.97)
                yield _line(declaration.opcode, chosen, texts)


def special_registers():
    for name, special in SPECIAL_REGISTERS.items():
        yield f"mov.{special.type} %{special.type}_1, {name};"


def _declarations():
    return [
        each
        for opcode, many in DECLARATIONS.items()
        for each in many
        if opcode[0] != "<" and opcode not in ("call", "brx")
    ]


def _choices(declaration, most):
    options = [[None] * each.optional + list(each.choices) for each in declaration.modifiers]
    if math.prod(map(len, options)) <= most:
        return list(itertools.product(*options))
    rng = random.Random(declaration.pattern)

    def draw(words):
        return None if words[0] is None and rng.random() < 0.3 else rng.choice(words)

    return [tuple(each[0] for each in options), *(tuple(map(draw, options)) for _ in range(most - 1))]


def _operands(declaration, chosen):
    """A list of their texts, in a tuple since it may be empty. None if the words make no sense to the declaration."""
    try:
        values = {each.name: each.value(word) for each, word in zip(declaration.modifiers, chosen, strict=True)}
        if declaration.derived:
            values = declaration.match(list(filter(None, chosen))).values
        signature = declaration.signature(values)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return ([_operand(slot, values) for slot in signature if slot.syntax is not Syntax.IMPLICIT],)


def _operand(slot, values):
    if slot.syntax is Syntax.CONSTANT:
        return str(_CONSTANTS.get(slot.name, 0))
    if slot.syntax is Syntax.PAIR:
        return "|".join(_operand(part, values) for part in slot.parts)
    if slot.syntax is Syntax.ADDRESS:
        base = "%b32_0" if slot.space is Space.TENSOR else "%b64_0"
        return f"[{', '.join([base, *(_operand(part, values) for part in slot.parts)])}]"
    if slot.type is None:
        return "here"
    stem = "%pred_" if slot.type.kind == "pred" else f"%b{max(slot.type.bits, 8)}_"
    if slot.syntax is Syntax.SCALAR or (slot.length == 1 and slot.type.bits == 128):
        return f"{stem}0"
    length = slot.length or {"1d": 1, "2d": 2, "a1d": 2}.get(values.get("geometry"), 4)
    return f"{{{', '.join(f'{stem}{index}' for index in range(length))}}}"


def _line(opcode, chosen, operands):
    return f"{'.'.join([opcode, *filter(None, chosen)])} {', '.join(operands)};"
