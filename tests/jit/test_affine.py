"""After any chain of operations, an `Affine` equals the vector that it stands for."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import jit
from ptxemu.jit import BOOL, S32, U32, U64
from tests.jit.native import INTEGERS, edges, native, wrapped

COUNT = 4
BINARY = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
BASES = [0, 1, 0x7F, 0xFFF0, 0x7FFFFFFC, 0x80000000, 0x9E3779B97F4A7C15, (1 << 63) - 3, (1 << 64) - 1, (1 << 64) - 64]


class Both:
    """A value being emitted, and the elements that it should have for each of the bases."""

    def __init__(self, value, elements):
        self.value, self.elements = value, wrapped(elements, value.type)


def operand(random, base, type):
    """Whatever an `Affine` can meet: another, a scalar, a literal or a plain vector."""
    bases, kind = (
        np.array(BASES, object)[:, None],
        random.choice(["affine", "affine", "known", "scalar", "literal", "plain"]),
    )
    number = random.choice([*edges(type), *range(-4, 20), 0xF0, -32])
    if kind == "literal":
        return Both(jit.constant(number, type), bases * 0 + number)
    if kind == "scalar":
        return Both(base.to(type) * 3, bases * 3)
    step, first = random.choice([1, 1, 2, 4, -1, 24, 1 << (type.bits - 2)]), random.choice([0, 0, 0, 1, 8])
    offsets = [first + step * index for index in random.choice([range(COUNT), [2, 0, 3, 1], [0, 0, 1, 1]])]
    if kind == "known":
        return Both(jit.affine(jit.constant(number, type), offsets), bases * 0 + number + np.array(offsets, object))
    zero_bits = random.choice([0, 1, 2, 4, 5, 7])
    aligned = base.to(type) << zero_bits
    value = jit.affine(aligned, offsets, zero_bits) if kind == "affine" else aligned + jit.vector(offsets, type)
    return Both(value, (bases << zero_bits) + np.array(offsets, object))


def next_link(random, base, last):
    type, kind = last.value.type, random.choice(["binary", "number", "shift", "convert"])
    if kind == "binary":
        operation, sides = random.choice(BINARY), random.sample([last, operand(random, base, type)], 2)
        return Both(operation(*(side.value for side in sides)), operation(*(side.elements for side in sides)))
    if kind == "number":
        operation, number = random.choice(BINARY), random.choice([-16, -1, 0, 1, 3, 4, 12, 31, type.highest])
        order = random.choice([1, -1])
        return Both(operation(*[last.value, number][::order]), operation(*[last.elements, number][::order]))
    if kind == "shift":
        operation = random.choice([operator.lshift, operator.rshift])
        places = random.choice([0, 1, 2, 3, 5, type.bits - 1, type.bits])
        return Both(operation(last.value, places), operation(last.elements, places))
    other = random.choice(INTEGERS)
    return Both(last.value.view(other) if other.bits == type.bits else last.value.to(other), last.elements)


@settings(max_examples=12)
@given(st.randoms(use_true_random=True))
def test_chains_of_operations(random):
    """A chain is code, so many share one compilation."""
    expected = {}

    def function(base):
        results = {}
        for chain in range(100):
            holds, link = jit.Variable(jit.constant(True, BOOL)), operand(random, base, random.choice(INTEGERS))

            def note(condition, holds=holds):
                holds.value &= condition

            with jit.assuming(note if chain % 2 else None):
                for _ in range(random.randint(1, 6)):
                    link = next_link(random, base, link)
            expected[chain] = np.broadcast_to(link.elements, (len(BASES), COUNT))
            results |= {f"holds {chain}": holds.value, f"elements {chain}": link.value.broadcast(COUNT)}
        return results

    run = native(function, (U64, 1), optimize=False)
    for row, base in enumerate(BASES):
        results = run([base])
        for chain, elements in expected.items():
            assert not results[f"holds {chain}"] or results[f"elements {chain}"].tolist() == list(elements[row])


def test_a_right_shift_uses_up_the_zero_bits():
    def function(base):
        return {"low": ((jit.affine(base << 4, [0, 4, 8, 12], 4) >> 2) & 7).broadcast(COUNT)}

    assert native(function, (U32, 1))([1])["low"].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("type", [U32, S32], ids=str)
def test_an_address_keeps_its_form_unless_a_lane_wraps(type):
    def function(base):
        conditions = []
        with jit.assuming(conditions.append):
            address = jit.affine(base, [0, -1, 2, 1]).to(U64) * 4 + 16
        assert isinstance(address, jit.Affine)
        return {"holds": jit.concatenate(conditions)}

    run = native(function, (type, 1))
    bases = [type.lowest, type.lowest + 1, type.highest - 2, type.highest - 1]
    assert [run([base])["holds"].item() for base in bases] == [False, True, True, False]
