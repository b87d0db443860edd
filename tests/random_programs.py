"""Random structured programs, each with its PTX and with what one thread computes if it runs alone.

    program = generate(random.Random(1))
    assert program.run(inputs) == program.expected(inputs)

Threads share no data, so any schedule and any way of compiling must agree with the reference.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import ptxemu
from ptxemu.base.forks import lazy

VARIABLES = 4
_WORD = 1 << 32
_CELLS = 4
_DEEPEST = 3

_ARITHMETIC = {
    "add.u32": operator.add,
    "sub.u32": operator.sub,
    "mul.lo.u32": operator.mul,
    "xor.b32": operator.xor,
    "shr.u32": operator.rshift,
    "min.u32": min,
}
_RELATIONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt}


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


class _Exit(Exception):
    pass


@dataclass
class _Call:
    """One thread's state in one call. `log` is the thread's result so far, and `depth` how many calls it may nest."""

    log: list[int]
    depth: int
    variables: list[int]
    cells: list[int] = field(default_factory=lambda: [0] * _CELLS)


class _Code(NamedTuple):
    """The same thing twice: as PTX, and as a function of a `_Call`."""

    text: str
    run: Callable


@dataclass
class Program:
    """A thread reads VARIABLES words, and writes one: a digest of the values that it logged on its way."""

    text: str
    _body: _Code

    @lazy
    def kernel(self):
        return ptxemu.assemble(self.text).kernel()

    def run(self, inputs, blocks=1, **options):
        out = np.zeros(len(inputs), np.uint32)
        self.kernel(blocks, len(inputs) // blocks, [np.array(inputs, np.uint32), out], **options)
        return out.tolist()

    def expected(self, inputs):
        digests = []
        for row in np.array(inputs).tolist():
            call = _Call([], 2, row)
            _run_until((_Exit, _Return), self._body, call)
            digests.append(functools.reduce(lambda digest, value: (digest * 31 + value + 1) % _WORD, call.log, 0))
        return digests


def generate(random, functions=2):
    """`random` is a `random.Random`, or what Hypothesis's `randoms()` draws."""
    return _Generator(random, functions).program()


def _run_until(signals, code, call):
    try:
        code.run(call)
    except signals:
        return


def _sequence(parts):
    def run(call):
        for part in parts:
            part.run(call)

    return _Code("".join(part.text for part in parts), run)


def _log(variable):
    text = (
        f"ld.global.u32 %x, [%log]; mad.lo.u32 %x, %x, 31, %v{variable}; add.u32 %x, %x, 1; st.global.u32 [%log], %x;\n"
    )
    return _Code(text, lambda call: call.log.append(call.variables[variable]))


class _Generator:
    def __init__(self, random, functions):
        self.random, self.function_count = random, functions
        self.labels = (f"L{number}" for number in itertools.count())
        self.functions = []

    def program(self):
        declarations = (
            f".reg .u32 %v<{VARIABLES}>, %x, %y, %trips<{_DEEPEST}>; .reg .u64 %at; .reg .pred %p;"
            f" .local .u32 cells[{_CELLS}];\n"
        )
        declarations += "".join(f"mov.u32 %v{index}, 0; " for index in range(VARIABLES))
        declarations += "".join(f"st.local.u32 [cells + {4 * index}], 0; " for index in range(_CELLS))
        signature = ".func (.reg .u32 %r) {}(.reg .u32 %a, .reg .u32 %depth, .reg .u64 %log)"
        names = [f"f{index}" for index in range(self.function_count)]
        lines = [".version 8.0 .target sm_80 .address_size 64", *(signature.format(name) + ";" for name in names)]
        for name in names:
            self.functions.append(body := self.block(1, None))
            start = "mov.u32 %v0, %a; shr.u32 %v1, %a, 3;\n"
            lines.append(f"{signature.format(name)} {{ {declarations}{start}{body.text}mov.u32 %r, %v0; ret; }}")
        body = _sequence([self.block(0, None), self.block(0, None), *map(_log, range(VARIABLES))])
        lines.append(
            f".visible .entry k(.param .u64 inputs, .param .u64 out) {{ {declarations}"
            ".reg .u32 %r, %depth; .reg .u64 %log; mov.u32 %depth, 2;\n"
            "mov.u32 %x, %ctaid.x; mov.u32 %y, %ntid.x; mov.u32 %r, %tid.x; mad.lo.u32 %x, %x, %y, %r;\n"
            "ld.param.u64 %log, [out]; mad.wide.u32 %log, %x, 4, %log;\n"
            "ld.param.u64 %at, [inputs]; mad.wide.u32 %at, %x, 16, %at; ld.global.v4.u32 {%v0, %v1, %v2, %v3}, [%at];\n"
            f"{body.text}}}"
        )
        return Program("\n".join(lines), body)

    def block(self, depth, loop):
        """`loop` is the labels that `break` and `continue` go to, if there is one around."""
        kinds = [self.assignment, self.assignment, self.logging, self.memory, self.leaving]
        kinds += [self.call] * bool(self.function_count)
        kinds += [self.branch, self.branch, self.loop, self.loop, self.switch] * (depth < _DEEPEST)
        return _sequence([self.random.choice(kinds)(depth, loop) for _ in range(self.random.randint(1, 4))])

    def variable(self):
        return self.random.randrange(VARIABLES)

    def condition(self):
        """It leaves its answer in %p."""
        variable, relation = self.variable(), self.random.choice(list(_RELATIONS))
        mask, bound = self.random.choice([1, 3, 7, 0]), self.random.randint(0, 2)
        text = f"and.b32 %x, %v{variable}, {mask}; setp.{relation}.u32 %p, %x, {bound};\n"
        return _Code(text, lambda call: _RELATIONS[relation](call.variables[variable] & mask, bound))

    def assignment(self, depth, loop):
        name, guard = self.random.choice(list(_ARITHMETIC)), self.random.choice([None, self.condition()])
        d, a, b, constant = self.variable(), self.variable(), self.variable(), self.random.randint(0, 9)

        def run(call):
            if not guard or guard.run(call):
                call.variables[d] = _ARITHMETIC[name](call.variables[a], constant or call.variables[b]) % _WORD

        return _Code(f"{guard.text + '@%p ' if guard else ''}{name} %v{d}, %v{a}, {constant or f'%v{b}'};\n", run)

    def logging(self, depth, loop):
        return _log(self.variable())

    def memory(self, depth, loop):
        """Swaps a variable with a cell of local memory."""
        variable, index = self.variable(), self.variable()

        def run(call):
            cell = call.variables[index] % _CELLS
            call.cells[cell], call.variables[variable] = call.variables[variable], call.cells[cell]

        address = f"and.b32 %x, %v{index}, {_CELLS - 1}; mov.u64 %at, cells; mad.wide.u32 %at, %x, 4, %at;\n"
        swap = f"ld.local.u32 %y, [%at]; st.local.u32 [%at], %v{variable}; mov.u32 %v{variable}, %y;\n"
        return _Code(address + swap, run)

    def leaving(self, depth, loop):
        ways = [(_Exit, "@%p exit;"), (_Return, "mov.u32 %r, %v0; @%p ret;")]
        if loop:
            ways += [(_Break, f"@%p bra {loop[0]};"), (_Continue, f"@%p bra {loop[1]};")] * 2
        condition, (signal, text) = self.condition(), self.random.choice(ways)

        def run(call):
            if condition.run(call):
                raise signal

        return _Code(f"{condition.text}{text}\n", run)

    def branch(self, depth, loop):
        condition, then, otherwise = self.condition(), self.block(depth + 1, loop), self.block(depth + 1, loop)
        middle, end = next(self.labels), next(self.labels)
        text = f"{condition.text}@!%p bra {middle};\n{then.text}bra {end};\n{middle}:\n{otherwise.text}{end}:\n"
        return _Code(text, lambda call: (then if condition.run(call) else otherwise).run(call))

    def switch(self, depth, loop):
        """Each case falls through into the next."""
        variable, table = self.variable(), next(self.labels)
        cases = {next(self.labels): self.block(depth + 1, loop) for _ in range(2)}
        text = f"{table}: .branchtargets {', '.join(cases)}; and.b32 %x, %v{variable}, 1; brx.idx %x, {table};\n"
        text += "".join(f"{label}:\n{case.text}" for label, case in cases.items())
        return _Code(text, lambda call: _sequence([*cases.values()][call.variables[variable] & 1 :]).run(call))

    def loop(self, depth, loop):
        variable, trips = self.variable(), f"%trips{depth}"
        top, step, end = next(self.labels), next(self.labels), next(self.labels)
        body = self.block(depth + 1, (end, step))

        def run(call):
            for _ in range(call.variables[variable] % 4 + 1):
                _run_until(_Continue, body, call)

        text = f"and.b32 {trips}, %v{variable}, 3;\n{top}:\n{body.text}{step}:\n"
        text += f"setp.ne.u32 %p, {trips}, 0; sub.u32 {trips}, {trips}, 1; @%p bra {top};\n{end}:\n"
        return _Code(text, functools.partial(_run_until, _Break, _Code(text, run)))

    def call(self, depth, loop):
        """Direct if both choices are one function. A function may call itself, as long as `depth` lasts."""
        d, a = self.variable(), self.variable()
        choices = [self.random.randrange(self.function_count) for _ in range(2)]

        def run(call):
            if call.depth:
                argument = call.variables[a]
                callee = _Call(call.log, call.depth - 1, [argument, argument >> 3, 0, 0])
                _run_until(_Return, self.functions[choices[argument & 1]], callee)
                call.variables[d] = callee.variables[0]

        text, target, targets = "", f"f{choices[0]}", ""
        if choices[0] != choices[1]:
            target, targets = "%at", f", {(label := next(self.labels))}"
            text = f"{label}: .calltargets f{choices[0]}, f{choices[1]}; mov.u64 %at, f{choices[0]};\n"
            text += f"and.b32 %x, %v{a}, 1; setp.ne.u32 %p, %x, 0; @%p mov.u64 %at, f{choices[1]};\n"
        text += "setp.ne.u32 %p, %depth, 0; sub.u32 %y, %depth, 1;\n"
        return _Code(f"{text}@%p call (%v{d}), {target}, (%v{a}, %y, %log){targets};\n", run)
