"""The declarations as a whole, and what it takes to add one."""

import itertools

import numpy as np
import pytest

import ptxemu
from ptxemu.assembler.matching import candidates
from ptxemu.isa.declaration import DECLARATIONS, instruction
from ptxemu.isa.signature import Syntax
from ptxemu.isa.types import INTEGERS
from ptxemu.jit import where
from ptxemu.machine.memory import access
from ptxemu.model.conduct import Act
from tests.commands import command
from tests.kernels import kernel, refusal_of
from tests.observers.sanitizer.verdicts import verdicts


@pytest.fixture
def declared():
    """A made-up instruction, declared as docs/architecture.md says, and forgotten after the test."""

    @instruction("median{.neg}.type", "d = a, b, c", type=INTEGERS, sm=90)
    def median(a, b, c, neg):
        low, high = where(a < b, a, b), where(a < b, b, a)
        middle = where(c < low, low, where(c > high, high, c))
        return -middle if neg else middle

    yield
    del DECLARATIONS["median"]
    candidates.cache_clear()


def test_a_declaration_is_enough_to_run_an_instruction(declared):
    a, b, c = values = np.random.default_rng(0).integers(-1000, 1000, (3, 100), np.int32)
    assert ptxemu.evaluate("median.s32 d, a, b, c;", a=a, b=b, c=c).tolist() == np.median(values, axis=0).tolist()
    assert ptxemu.evaluate("median.s32.neg d, a, b, 0;", a=[1, -5], b=[2, -3]).tolist() == [-1, 3]


def test_a_declaration_is_enough_to_check_an_instruction(declared):
    assert "has no modifier `.f32`" in refusal_of("median.f32 %f0, %f1, %f2, %f3;")
    assert "takes 4 operands, not 3" in refusal_of("median.s32 %r0, %r1, %r2;")
    assert "needs `.target sm_90`" in refusal_of("median.s32 %r0, %r1, %r2, %r3;", target="sm_80")
    with pytest.raises(ptxemu.AssemblyError, match="did you mean `median`"):
        kernel("medain.s32 %r0, %r1, %r2, %r3;")


def test_a_declaration_is_enough_to_list_an_instruction(declared):
    assert "median{.neg}.type" in command("isa median").stdout


def has_address(declaration):
    """Whether some form has one. Optional modifiers never bring an address."""
    required = [modifier.choices for modifier in declaration.modifiers if not modifier.optional]
    signatures = (declaration.signature(declaration.match(words).values) for words in itertools.product(*required))
    return any(slot.syntax is Syntax.ADDRESS for signature in signatures for slot in signature)


def test_a_declaration_with_an_address_states_its_acts():
    every = [each for declarations in DECLARATIONS.values() for each in declarations]
    assert has_address(DECLARATIONS["ld"][0])
    assert [each.pattern for each in every if each.acts is None and has_address(each)] == []


@pytest.fixture
def store_by_another_name():
    @instruction("put.space.u32", "[a], b", space="global shared", acts=Act.STORES)
    def put(warp, a, b):
        access.store(warp, a, [b])

    yield
    del DECLARATIONS["put"]
    candidates.cache_clear()


def test_a_declaration_is_enough_for_the_sanitizer(store_by_another_name):
    body = "put.shared.u32 [%own], ?; ld.shared.u32 %r0, [%own]; put.global.u32 [%mine], %r0;"
    assert verdicts(body, "%r5", "%t") == (("uninitialized", 1), None)


def shared_spellings(first, second):
    """Lists of modifiers that both declarations take. If there are any, the shortest are among these."""
    allowed = {word for modifier in second.modifiers for word in modifier.choices}
    needed = {word for modifier in second.modifiers if not modifier.optional for word in modifier.choices}
    choices = [
        [None, *needed.intersection(modifier.choices)] if modifier.optional else allowed.intersection(modifier.choices)
        for modifier in first.modifiers
    ]
    for chosen in itertools.product(*choices):
        words = tuple(filter(None, chosen))
        if not any(match.unknown or match.missing for match in (first.match(words), second.match(words))):
            yield words


def shapes_of(slot):
    """The ways to write an operand. A predicate is told from other values, and None is for leaving it out."""
    if slot.syntax is Syntax.IMPLICIT:
        return [None]
    if slot.syntax is Syntax.PAIR:
        return ["|", *shapes_of(slot.parts[0])] if slot.parts[1].optional else ["|"]
    if slot.syntax is Syntax.ADDRESS:
        shapes = [f"[{len(slot.parts)}]"]
    elif slot.type and slot.type.name in ("pred", "b128"):
        shapes = [slot.type.name]
    else:
        shapes = [slot.length] if slot.length else [1, 2, 4]
    return [*shapes, None] if slot.optional else shapes


def operand_shapes(declaration, words):
    signature = declaration.signature(declaration.match(words).values)
    return {tuple(filter(None, shapes)) for shapes in itertools.product(*map(shapes_of, signature))}


def overlaps(declarations):
    """Text that two declarations would both take. Those stacked on one function have one meaning, so they may."""
    return {
        ".".join((first.opcode, *words))
        for first, second in itertools.combinations(declarations, 2)
        if first.meaning is not second.meaning
        for words in shared_spellings(first, second)
        if operand_shapes(first, words) & operand_shapes(second, words)
    }


def test_no_text_has_two_meanings():
    assert set().union(*map(overlaps, DECLARATIONS.values())) == set()


def test_an_overlap_would_be_found(declared):
    instruction("median.type", "d = a, b", type="s32")(lambda a: a)
    instruction("median.type", "d = a, b, c", type="f32")(lambda a: a)
    assert overlaps(DECLARATIONS["median"]) == set()
    instruction("median.s16.neg{.sat}", "d = a, b, c, e?")(lambda a: a)
    assert overlaps(DECLARATIONS["median"]) == {"median.neg.s16"}
