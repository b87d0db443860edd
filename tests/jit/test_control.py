"""Each emitted loop or branch folds the path that it takes into a number, as does its twin in Python."""

import pytest

from ptxemu import jit
from ptxemu.jit import BOOL, S8, S32, U8, U32, U64
from tests.jit.native import agrees, native


class Path:
    def __init__(self):
        self.digest = jit.Variable(jit.constant(1, U64))

    def visit(self, number):
        self.digest.value = self.digest.value * 31 + (number.to(U64) if isinstance(number, jit.Value) else number)


def follows(emit, visits, *shapes):
    def function(*arguments):
        emit(path := Path(), *arguments)
        return {"path": path.digest.value}

    def reference(*arguments):
        digest = 1
        for number in visits(*(each[0] for each in arguments)):
            digest = digest * 31 + number
        return {"path": [digest]}

    agrees(function, reference, *((type, 1) for type in shapes))


def test_nested_branches():
    def emit(path, a, b, c):
        with jit.when(a):
            with jit.when(b, unlikely=True):
                path.visit(1)
        with jit.otherwise():
            with jit.when(c):
                path.visit(2)
            with jit.otherwise():
                path.visit(3)
            path.visit(4)

    follows(emit, lambda a, b, c: [1] * b if a else [2 if c else 3, 4], BOOL, BOOL, BOOL)


def test_otherwise_needs_a_when_just_before_it():
    def emit(flag):
        with jit.when(flag):
            pass
        jit.Variable(flag)
        with jit.otherwise():
            pass

    with pytest.raises(SyntaxError, match="must directly follow"):
        jit.draft(emit, [BOOL])


@pytest.mark.parametrize(("type", "step"), [(U8, 1), (S8, 1), (U8, 7), (S8, 32), (S32, 32)], ids=str)
def test_for_range(type, step):
    def emit(path, start, stop):
        with jit.for_range(stop.to(type), start=start.to(type), step=step) as index:
            path.visit(index)
        with jit.for_range(3) as index:
            path.visit(index)

    follows(emit, lambda start, stop: [*range(start, stop, step), 0, 1, 2], *[type.resized(8)] * 2)


@pytest.mark.parametrize("type", [U32, S32], ids=str)
@pytest.mark.parametrize("is_known", [False, True])
def test_a_step_does_not_wrap_past_the_bound(type, is_known):
    def function(stop):
        rounds = jit.Variable(jit.constant(0, U32))
        bound, enough = jit.constant(type.highest, type) if is_known else stop, jit.label()
        with jit.for_range(bound, start=stop - 10, step=8):
            rounds.value += 1
            with jit.when(rounds.value > 5):
                jit.jump(enough)
        jit.place(enough)
        return {"rounds": rounds.value}

    assert native(function, (type, 1))([type.highest])["rounds"] == 2


@pytest.mark.parametrize("type", [U8, S32, U64], ids=str)
def test_for_each_bit(type):
    def emit(path, bits):
        with jit.for_each_bit(bits) as position:
            path.visit(position)

    follows(emit, lambda bits: [position for position in range(type.bits) if (bits >> position) & 1], type)


def test_leaving_and_continuing_a_loop():
    def emit(path, start):
        number, after = jit.Variable(start), jit.label()
        with jit.forever() as loop:
            loop.exit_if(number.value == 0)
            number.value -= 1
            loop.continue_if((number.value % 3) == 0)
            with jit.when(number.value == 100):
                jit.jump(after)
            path.visit(number.value)
        path.visit(999)
        jit.place(after)

    def visits(start):
        for number in reversed(range(start)):
            if number == 100:
                return
            if number % 3:
                yield number
        yield 999

    follows(emit, visits, U8)
